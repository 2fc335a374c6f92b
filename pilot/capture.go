package pilot

import (
	"fmt"
	"sync"
	"time"

	"scaler/internal/units"
	"scaler/pilot/process"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// chunkBytes is how much of a task's output is gathered before it goes to the outbox.
const chunkBytes = 64 << 10

// capture gathers one attempt's output into chunks.
type capture struct {
	outbox  *outbox
	attempt *attempt
	// room is how much more it may print.
	room    int64
	started time.Time

	mu    sync.Mutex
	chunk wire.Chunk
	timer *time.Timer
}

func (a *attempt) newCapture(outbox *outbox) *capture {
	return &capture{outbox: outbox, attempt: a, room: a.lease.Limits.MaxOutput, started: time.Now(), chunk: wire.Chunk{Task: a.Position}}
}

func (c *capture) pending() int { return len(c.chunk.Stdout) + len(c.chunk.Stderr) }

// write keeps data, and waits while the outbox is full.
func (c *capture) write(stream int, data []byte) {
	if int64(len(data)) > c.room {
		data = data[:c.room]
		c.attempt.stop(cause{ending: sweep.Overflowed, reason: fmt.Sprintf("printed more than %s (--max-output)", units.FormatSize(c.attempt.lease.Limits.MaxOutput))})
	}
	c.room -= int64(len(data))
	c.outbox.waitForRoom()
	c.mu.Lock()
	defer c.mu.Unlock()
	if stream == process.Stdout {
		c.chunk.Stdout = append(c.chunk.Stdout, data...)
	} else {
		c.chunk.Stderr = append(c.chunk.Stderr, data...)
	}
	if c.pending() >= chunkBytes {
		c.send()
	} else if c.timer == nil {
		// A task that prints a line a second for days should not cost a stored piece for each.
		delay := min(max(time.Since(c.started)/50, 100*time.Millisecond), 5*time.Second)
		c.timer = time.AfterFunc(delay, c.flush)
	}
}

func (c *capture) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.send()
}

func (c *capture) send() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
	if size := c.pending(); size > 0 {
		c.outbox.addOutput(c.attempt.lease.ID, c.chunk)
		c.chunk = wire.Chunk{Task: c.chunk.Task, Offset: c.chunk.Offset + int64(size)}
	}
}

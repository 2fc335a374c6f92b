package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"scaler/adapters/schedulers"
	"scaler/configs"
	"scaler/internal/statedir"
	"scaler/queue/client"
	"scaler/queue/wire"
)

const (
	// ownerPatience is how long a server on this host may take to start or to shut down.
	ownerPatience = 90 * time.Second
	// dialPatience is how long one that should be listening may fail to answer.
	dialPatience = 3 * time.Second
	// handoverPatience replaces that where a successor may be on its way.
	handoverPatience = 45 * time.Second
	// exitWait is how long a command waits for a server that leaves with it.
	exitWait = time.Second
)

// ErrUnused means that no server has ever run in the state directory.
var ErrUnused = errors.New("nothing has been submitted here yet")

// Connector finds the server of a state directory, or starts one.
type Connector struct {
	Dir     statedir.Dir
	Logging configs.Logging
	// Revive says to start a server again if the last one was killed, for those who wait on its work.
	Revive bool
	// Tell passes on what the user should know.
	Tell func(format string, args ...any)
}

// Connection is a client of the directory's server, and of its successors.
type Connection struct {
	*client.Client
	Welcome Welcome
	dir     statedir.Dir
}

// Connect returns a connection to a server that meets the intent.
func (c Connector) Connect(ctx context.Context, intent Intent) (*Connection, error) {
	if intent.Purpose != Up && intent.Purpose != Work && !c.Dir.Used() {
		return nil, fmt.Errorf("%w (%s)", ErrUnused, c.Dir)
	}
	if err := c.Dir.CheckOwner(); err != nil {
		return nil, err
	}
	conn, welcome, err := c.reach(ctx, intent)
	if err == nil && welcome.DownFirst {
		c.Tell("Stopping the pilots of the old settings first.")
		if err = c.Down(ctx, false); err == nil {
			conn, welcome, err = c.reach(ctx, intent)
		}
	}
	if err != nil {
		return nil, err
	} else if welcome.DownFirst {
		return nil, errors.New("a server with other settings has started meanwhile: try again")
	}
	redial := func(ctx context.Context) (*wire.Conn, error) {
		conn, _, err := c.reach(ctx, Intent{Purpose: Read})
		return conn, err
	}
	return &Connection{Client: client.New(conn, redial), Welcome: welcome, dir: c.Dir}, nil
}

// reach returns a connection unless the welcome says DownFirst.
func (c Connector) reach(ctx context.Context, intent Intent) (*wire.Conn, Welcome, error) {
	var born *Welcome // of the server that this call started
	for wait := newPatience(); ; {
		owner, err := c.Dir.Owner()
		if err != nil {
			return nil, Welcome{}, err
		}
		if c.Revive && intent.Purpose == Read && owner.Last.Crashed && (owner.PID == 0 || owner.Reader) {
			c.Tell("The server was killed; starting it again.")
			intent.Purpose = Continue
		}
		if owner.Promised && intent.Purpose == Read && time.Since(wait.began) < greetingWait && wait.pause(ctx) {
			continue
		}
		if owner.PID != 0 {
			var conn *wire.Conn
			var welcome Welcome
			if conn, welcome, err = c.greet(ctx, intent, owner, born); err == nil || isFinal(err) {
				return conn, welcome, err
			}
		}
		if owner.PID == 0 || !wire.IsClosing(err) && (intent.TakeOver && !owner.Here() || owner.Job != "" && wait.mayLookUpJob()) {
			birth, startErr := startBackground(c.Dir, intent, c.Logging)
			if startErr != nil || birth.Welcome.DownFirst {
				return nil, birth.Welcome, startErr
			} else if !birth.Held {
				born = &birth.Welcome
			}
			continue
		}
		if !wait.forOwner(ctx, owner, err, owner.Job != "" || savedSetup(c.Dir).Choices.Files.Queue.URL != "") {
			return nil, Welcome{}, c.explain(ctx, owner, err)
		}
	}
}

func isFinal(err error) bool {
	refusal, refused := errors.AsType[*wire.Refusal](err)
	return refused && !refusal.Closing || errors.Is(err, wire.ErrOtherProtocol)
}

func (c Connector) greet(ctx context.Context, intent Intent, owner statedir.Owner, born *Welcome) (*wire.Conn, Welcome, error) {
	conn, err := wire.Dial(ctx, c.Dir.AccessFile(), wire.ClientName)
	if err != nil {
		return nil, Welcome{}, err
	}
	ours := born != nil && born.Server.PID == owner.PID
	if ours && (intent.Purpose == Up || intent.Purpose == Work) {
		intent = Intent{Purpose: Continue} // it has met the intent already
	}
	ctx, cancel := context.WithTimeout(ctx, schedulers.CommandTimeout+dialPatience)
	defer cancel()
	welcome, err := hello.Call(ctx, conn, intent)
	if err != nil || welcome.DownFirst {
		conn.Close()
		return nil, welcome, err
	}
	if ours {
		welcome = *born
	}
	return conn, welcome, nil
}

// patience paces the wait for a state directory's owner.
type patience struct {
	began                 time.Time
	unreachable, lookedUp time.Time
}

func newPatience() *patience { return &patience{began: time.Now()} }

func (p *patience) pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(min(max(time.Since(p.began)/10, time.Millisecond), 200*time.Millisecond)):
		return true
	}
}

// mayLookUpJob reports whether it is time for a new server to ask if the old one's job has ended.
func (p *patience) mayLookUpJob() bool {
	if time.Since(p.lookedUp) < jobLookup {
		return false
	}
	p.lookedUp = time.Now()
	return true
}

// forOwner waits a moment, and reports whether an owner that failed with err is worth another try.
func (p *patience) forOwner(ctx context.Context, owner statedir.Owner, err error, replaceable bool) bool {
	limit := dialPatience
	if replaceable {
		limit = handoverPatience
	}
	if inTransit := wire.IsClosing(err) || (errors.Is(err, fs.ErrNotExist) && owner.Here()); inTransit {
		p.unreachable = time.Time{}
	} else if p.unreachable.IsZero() {
		p.unreachable = time.Now()
	} else if time.Since(p.unreachable) > limit {
		return false
	}
	return time.Since(p.began) < ownerPatience && p.pause(ctx)
}

func (c Connector) explain(ctx context.Context, owner statedir.Owner, err error) error {
	held := &statedir.HeldError{Dir: c.Dir, Owner: owner}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !c.Dir.HasRoom():
		return wire.ErrNoRoom
	case wire.IsClosing(err):
		return fmt.Errorf("%w, which is still shutting down", held)
	case owner.Here():
		return fmt.Errorf("%w, which does not answer; if it hangs, kill it and run `scaler up`: %w", held, err)
	}
	return fmt.Errorf("%w, which cannot be reached from here. Run scaler on %s or, only if you know that process is dead, "+
		"run `scaler up --take-over`: %w", held, owner.Host, err)
}

// Ensure starts the last server again if it was lost, and returns its welcome if it did.
func (c Connector) Ensure(ctx context.Context) (*Welcome, error) {
	owner, err := c.Dir.Owner()
	if err != nil {
		return nil, err
	} else if !c.Dir.Used() {
		return nil, fmt.Errorf("there are no saved settings in %s: start the first server with `scaler up`", c.Dir)
	}
	wasLost := owner.Last.Crashed || owner.Last.Interrupted || owner.Last.Error != ""
	if isUp := owner.PID != 0 && !owner.Reader && owner.Job == ""; isUp || !wasLost && !IsStanding(c.Dir) {
		return nil, nil
	}
	connection, err := c.Connect(ctx, Intent{Purpose: Resume})
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	if !connection.Welcome.Started || connection.Welcome.Server.StandsIn {
		return nil, nil
	}
	return &connection.Welcome, nil
}

// StandBy starts a server that takes over when the present one fails.
func (c Connector) StandBy() (Welcome, error) {
	born, err := startBackground(c.Dir, Intent{Purpose: Resume, Standby: true}, c.Logging)
	return born.Welcome, err
}

// Close ends the connection. A server that has nothing else to do leaves with it.
func (c *Connection) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), exitWait)
	defer cancel()
	owner, _ := c.dir.Owner() // if that fails, there is nobody to wait for
	leaving, _ := goodbye.Call(ctx, c.Conn(), wire.None{})
	c.Conn().Close()
	if leaving {
		_, _ = awaitExit(ctx, c.dir, owner.PID) // it gets there by itself, too
	}
}

// awaitExit returns the directory's record once the process no longer holds it.
func awaitExit(ctx context.Context, dir statedir.Dir, pid int) (statedir.Owner, error) {
	for wait := newPatience(); ; {
		owner, err := dir.Owner()
		if err != nil || owner.PID != pid || pid == 0 {
			return owner, err
		}
		if !wait.pause(ctx) {
			return owner, ctx.Err()
		}
	}
}

// Down cancels the directory's jobs and stops its server, starting one for the purpose if need be.
func (c Connector) Down(ctx context.Context, drain bool) error {
	conn, welcome, err := c.reach(ctx, Intent{Purpose: Down})
	if err != nil {
		return err
	}
	_, err = down.Call(ctx, conn, drain)
	conn.Close()
	if isFinal(err) { // any other error means that it was already on its way out
		return err
	}
	after, err := awaitExit(ctx, c.Dir, welcome.Server.PID)
	switch {
	case err != nil:
		return err
	case after.Last.Crashed:
		return errors.New("the server was killed before it had cancelled its jobs: run `scaler down` again")
	case after.Last.Error != "":
		return errors.New(after.Last.Error)
	}
	return nil
}

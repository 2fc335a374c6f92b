package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	redrawEvery = time.Second
	// reprintEvery is the most often that a pipe gets a new picture.
	reprintEvery = 5 * time.Second

	enterScreen, leaveScreen = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
)

// watch shows the status until Ctrl-C. A terminal is drawn over, and a pipe gets plain text whenever that has changed.
func (a *app) watch(ctx context.Context, asJSON bool) error {
	ctx, restore := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer restore()
	if !a.dir().Used() {
		a.console.tell("Waiting for the first server in %s.", a.Dir)
	}
	for !a.dir().Used() {
		if !sleep(ctx, redrawEvery) {
			return nil
		}
	}
	err := a.with(ctx, a.connector(), server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
		live, every, shown := a.console.shared && !asJSON && os.Getenv("TERM") != "dumb", reprintEvery, ""
		if live {
			every = redrawEvery
			a.console.printf(enterScreen)
			defer func() { a.console.printf(leaveScreen); a.console.midLine = false }()
		}
		for more := true; more; more = sleep(ctx, every) {
			p, err := readPicture(ctx, c.Client)
			switch {
			case err != nil:
				return err
			case asJSON:
				err = json.NewEncoder(a.console).Encode(view.NewStatus(p.Status))
			case live:
				p.width, p.height, _ = term.GetSize(int(os.Stdout.Fd()))
				p.width, p.height, p.ramp = max(cmp.Or(p.width, 80), 40), cmp.Or(p.height, 24), []rune(" ▁▂▃▄▅▆▇█")
				a.console.printf("\x1b[H%s\x1b[K\x1b[J", strings.Join(p.lines(), "\x1b[K\n"))
			default:
				p.width, p.height, p.ramp = 80, 100, []rune(" .:-=+*#")
				lines := p.lines()
				if news := strings.Join(lines[1:], "\n"); news != shown {
					shown = news
					a.console.printf("%s\n%s\n\n", lines[0], news)
				}
			}
			if err := cmp.Or(err, a.console.flush()); err != nil {
				return err
			}
		}
		return nil
	})
	if ctx.Err() != nil {
		return a.console.flush()
	}
	return err
}

// sleep reports whether the context has outlasted the time.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// picture is one screen of status.
type picture struct {
	wire.Status
	timeline      wire.Timeline
	width, height int
	// ramp has the characters of a graph, from nothing to the most.
	ramp []rune
}

func readPicture(ctx context.Context, c *client.Client) (p picture, err error) {
	if p.Status, err = client.Call(ctx, c, wire.GetStatus, wire.None{}); err != nil {
		return p, err
	}
	span := 9 * time.Minute
	if active := view.Current(p.Sweeps, 0); active != nil {
		span = max(span, time.Since(active[0].Submitted))
	}
	p.timeline, err = client.Call(ctx, c, wire.GetTimeline, span)
	return p, err
}

func (p picture) lines() []string {
	where := view.Server(p.Server)
	if !p.Server.Down {
		where, _, _ = strings.Cut(where, ", up since")
	}
	top := []string{fmt.Sprintf("%s  Server: %s", time.Now().Format(time.TimeOnly), where)}
	if p.Budget.Limit > 0 {
		top = append(top, fmt.Sprintf("Budget: %.2f of %g core-hours spent, %.2f reserved", p.Budget.Spent, p.Budget.Limit, p.Budget.Reserved))
	}
	for _, notice := range view.Notices(p.Status) {
		top = append(top, p.wrap("! ", notice)...)
	}
	bottom := slices.Concat(p.graphs(), p.pools())
	all := slices.Concat(top, []string{""}, p.sweeps(max(3, p.height-len(top)-len(bottom)-1)), bottom)
	for i, line := range all {
		all[i] = strings.TrimRight(shorten(line, p.width-1), " ") // a full line would wrap
	}
	return all[:min(len(all), p.height)]
}

// wrap folds a text into two lines at most.
func (p picture) wrap(indent, text string) []string {
	text = indent + strings.Join(strings.Fields(text), " ")
	if cut := strings.LastIndex(text[:min(len(text), p.width-1)], " "); len(text) >= p.width && cut > len(indent) {
		return []string{text[:cut], strings.Repeat(" ", len(indent)) + text[cut+1:]}
	}
	return []string{text}
}

// sweeps gives the room to unfinished sweeps first.
func (p picture) sweeps(room int) []string {
	if len(p.Sweeps) == 0 {
		return []string{"No sweeps."}
	}
	shown := view.Current(p.Sweeps, min(5, max(0, room-2-len(view.Current(p.Sweeps, 0)))))
	cells := max(0, min(30, p.width-66))
	row := func(name, bar string, rest ...any) string {
		return fmt.Sprintf("%-12s %-*s %17s %7s %7s  %s", append([]any{name, cells + 2, bar}, rest...)...)
	}
	lines := []string{row("SWEEP", "", "FINISHED", "FAILED", "RUNNING", "LEFT")}
	for i, s := range shown {
		if len(lines) == room-1 && i < len(shown)-1 {
			return append(lines, fmt.Sprintf("... and %d more", len(shown)-i))
		}
		left := view.SweepState(s)
		if s.Left() > 0 && left == "running" {
			left = units.FormatDuration(s.Left())
		}
		lines = append(lines, row(shorten(s.Handle(), 12), bar(s.Tasks, cells), fmt.Sprint(s.Tasks.Finished(), "/", s.Tasks.Total()),
			strconv.Itoa(s.Tasks[sweep.Failed]), strconv.Itoa(s.Tasks[sweep.Running]), left))
	}
	return lines
}

func (p picture) graphs() []string {
	samples := p.timeline.Samples
	if len(samples) < 2 || p.Server.Down {
		return nil
	}
	columns := min(len(samples), p.width-34)
	graph := func(title string, figure, scale func(wire.Sample) int) string {
		heights, top, most := make([]int, columns), 1, 0
		for i, s := range samples {
			column := i * columns / len(samples)
			heights[column], top, most = max(heights[column], figure(s)), max(top, scale(s)), max(most, figure(s))
		}
		line := make([]rune, columns)
		for i, height := range heights {
			line[i] = p.ramp[(height*(len(p.ramp)-1)+top-1)/top]
		}
		return fmt.Sprintf("%-12s %9d %9d %s", title, figure(samples[len(samples)-1]), most, string(line))
	}
	queued, cores := func(s wire.Sample) int { return s.Queued }, func(s wire.Sample) int { return s.Cores }
	span := time.Duration(samples[len(samples)-1].At-samples[0].At) * time.Second
	return []string{
		"", fmt.Sprintf("%-12s %9s %9s LAST %s", "", "NOW", "MOST", units.FormatDuration(span)),
		graph("queued tasks", queued, queued), graph("cores held", cores, cores), graph("cores in use", func(s wire.Sample) int { return s.Booked }, cores),
	}
}

// pools leaves out idle ones where there are many.
func (p picture) pools() (lines []string) {
	if p.Server.Down || p.Server.StandsIn {
		return nil
	}
	lines = []string{"", fmt.Sprintf("%-12s %9s %9s %9s", "POOL", "RUNNING", "PENDING", "LIMIT")}
	for _, pool := range p.Pools {
		if pool.Running+pool.Pending > 0 || len(p.Pools) <= 3 {
			lines = append(lines, fmt.Sprintf("%-12s %9d %9d %9d", shorten(pool.Name, 12), pool.Running, pool.Pending, pool.MaxNodes))
			lines = append(lines, p.wrap("  ", pool.Reason)...)
		}
	}
	return lines
}

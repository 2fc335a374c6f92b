package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"scaler/configs"
	"scaler/internal/input"
	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// value is a flag with a parser of our own.
type value[T comparable] struct {
	to     *T
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Set(text string) (err error) {
	*v.to, err = v.parse(text)
	return err
}

func (v value[T]) String() string {
	var zero T
	if *v.to == zero {
		return ""
	}
	return v.format(*v.to)
}

func (value[T]) Type() string { return "string" }

func sizeValue(to *int64) value[int64] { return value[int64]{to, units.ParseSize, units.FormatSize} }

func timeValue(to *time.Duration) value[time.Duration] {
	return value[time.Duration]{to, units.ParseDuration, units.FormatDuration}
}

// countValue reads decimals only. pflag's own integers would take 010 for 8.
func countValue(to *int, least int) value[int] {
	return value[int]{to, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil && least < 0 {
			return 0, errors.New("give a whole number")
		} else if err != nil || n < least {
			return 0, fmt.Errorf("give a whole number, %d or more", least)
		}
		return n, nil
	}, strconv.Itoa}
}

func threadsValue(to *int) value[int] {
	return value[int]{to, func(text string) (int, error) {
		if n, err := strconv.Atoi(text); err == nil && n >= 1 {
			return n, nil
		} else if text != "unset" {
			return 0, errors.New("give a whole number from 1, or unset")
		}
		return sweep.UnsetThreads, nil
	}, strconv.Itoa}
}

// defaultWarning is how far ahead a checkpoint signal with no time of its own is sent.
const defaultWarning = 5 * time.Minute

// checkpointValue reads USR1@5m, SIGUSR1 or 10@90s.
func checkpointValue(to *sweep.Checkpoint) value[sweep.Checkpoint] {
	return value[sweep.Checkpoint]{to, func(text string) (c sweep.Checkpoint, err error) {
		name, ahead, timed := strings.Cut(text, "@")
		c = sweep.Checkpoint{Ahead: defaultWarning, ExitCode: to.ExitCode}
		if c.Signal, err = strconv.Atoi(name); err != nil {
			c.Signal, err = int(unix.SignalNum("SIG"+strings.TrimPrefix(strings.ToUpper(name), "SIG"))), nil
		}
		if signal := syscall.Signal(c.Signal); signal < 1 || signal > 64 || signal == syscall.SIGKILL || signal == syscall.SIGSTOP {
			return c, fmt.Errorf("%q is no signal that a task can catch: write it as in USR1@5m", name)
		}
		if timed {
			if c.Ahead, err = units.ParseDuration(ahead); err == nil && c.Ahead == 0 {
				err = errors.New("a task needs some time to save its work: write it as in USR1@5m")
			}
		}
		return c, err
	}, func(c sweep.Checkpoint) string { return fmt.Sprintf("%d@%s", c.Signal, c.Ahead) }}
}

// parsePairs reads the values of a flag that is repeated as NAME=VALUE.
func parsePairs(flag string, entries []string) (pairs map[string]string, err error) {
	for _, entry := range entries {
		name, text, ok := strings.Cut(entry, "=")
		if _, again := pairs[name]; again || !ok || !configs.IsName(name) {
			return nil, fmt.Errorf("%s %q: write NAME=VALUE, and each name once", flag, entry)
		} else if pairs == nil {
			pairs = map[string]string{}
		}
		pairs[name] = text
	}
	return pairs, nil
}

// parseSelection reads SWEEP or SWEEP:INDEXES.
func parseSelection(text string) (selection wire.Selection, err error) {
	name, indexes, some := strings.Cut(text, ":")
	if selection.Sweep = name; some {
		selection.Ranges, err = input.Ranges(indexes)
	}
	return selection, err
}

// completeSweeps offers the sweeps to a shell.
func (a *app) completeSweeps(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cmd.Root().PersistentPreRunE(cmd, args) == nil {
		status, _ := ask(cmd.Context(), a, server.Read, wire.GetStatus, wire.None{}) // with no answer there is nothing to offer
		for _, sweep := range status.Sweeps {
			names = append(names, cobra.CompletionWithDesc(sweep.Handle(), shorten(sweep.Spec.Command, 60)))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

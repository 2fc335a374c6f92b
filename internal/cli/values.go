package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/input"
	"scaler/internal/server"
	"scaler/internal/units"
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
		if err != nil || n < least {
			return 0, fmt.Errorf("give a whole number, %d or more", least)
		}
		return n, nil
	}, strconv.Itoa}
}

// parseSelection reads SWEEP or SWEEP:INDEXES.
func parseSelection(text string) (selection wire.Selection, err error) {
	name, indexes, some := strings.Cut(text, ":")
	if selection.Sweep = name; some {
		selection.Ranges, err = input.Ranges(indexes)
	}
	return selection, err
}

// handle is the shortest way to name a sweep in a command.
func handle(sweep wire.Sweep) string {
	if sweep.Spec.Name != "" {
		return sweep.Spec.Name
	}
	return strconv.Itoa(sweep.ID)
}

// completeSweeps offers the sweeps to a shell.
func (a *app) completeSweeps(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cmd.Root().PersistentPreRunE(cmd, args) == nil {
		status, _ := ask(cmd.Context(), a, server.Read, wire.GetStatus, wire.None{}) // with no answer there is nothing to offer
		for _, sweep := range status.Sweeps {
			names = append(names, cobra.CompletionWithDesc(handle(sweep), shorten(sweep.Spec.Command, 60)))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

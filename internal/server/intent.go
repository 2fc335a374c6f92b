package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"scaler/configs"
	"scaler/queue/wire"
)

// Purpose is what a command wants a server for.
type Purpose uint8

// The purposes.
const (
	// Read needs only answers. With no server up, a reader gives them, and runs nothing.
	Read Purpose = iota
	// Up wants a server that stays, with the given settings. It wakes stopped sweeps.
	Up
	// Work brings new tasks. A server started for it leaves when they are done.
	Work
	// Continue takes up old tasks, under the settings of the last server.
	Continue
	// Down needs the last server's settings to cancel its jobs.
	Down
	// Resume is Continue from where nothing is set up, such as cron. A server that `up` had started stays.
	Resume
)

// Intent is what a command wants of a server, whether that is running or has to be started.
type Intent struct {
	Purpose               Purpose
	Choices               configs.Choices
	Reconfigure, TakeOver bool
	// Standby waits for the present server to fail. Job names the batch job that the server is.
	Standby bool
	Job     string
}

// Welcome is a server's answer to an intent.
type Welcome struct {
	Server wire.Server
	// Setup says where tasks run.
	Setup string
	// Cores is how many it may hold at once.
	Cores int
	// Note is something that the user should know.
	Note string
	// Started says that the server was started for this intent.
	Started bool
	// Stays says that it runs until `down`, and StandsBy that it only waits to take over.
	Stays, StandsBy bool
	// DownFirst says that the intent can be met only after a `down`.
	DownFirst bool
}

// What commands ask of the server itself.
const (
	hello wire.Method[Intent, Welcome] = "server.hello"
	// goodbye is answered with whether the server now leaves, having nothing else to do.
	goodbye wire.Method[wire.None, bool] = "server.goodbye"
	// down takes whether running tasks may finish first.
	down wire.Method[bool, wire.None] = "server.down"
)

// situation is what an intent meets.
type situation struct {
	// last is the setup of the running server or, if live is false, of the last one. It may be nil.
	last            *setup
	live            bool
	hasWork, hasJob bool
}

// resolution is the setup that serves an intent.
type resolution struct {
	setup
	// replaces says that it is not the last setup with other limits, but a new one.
	replaces bool
	// downFirst says that it cannot take effect while the last one has a server or jobs.
	downFirst bool
	note      string
}

// resolve decides which settings hold. Nobody gets a bill that they did not ask for: work stays with
// the site that it was submitted under, and only `up` changes the limits of a live server.
func resolve(ctx context.Context, intent Intent, at situation) (resolution, error) {
	fresh := func(usedScheduler string) (resolution, error) {
		found, err := newSetup(ctx, intent.Choices, usedScheduler)
		same := at.last != nil && found.sameSite(*at.last) && found.cluster.Network == at.last.cluster.Network
		return resolution{setup: found, replaces: !same, downFirst: !same && (at.live || at.hasJob)}, err
	}
	if at.last == nil {
		return fresh("")
	}
	last := *at.last
	outlived := !at.live && last.Survey.outlived()
	if (intent.Purpose == Continue || intent.Purpose == Resume) && outlived {
		return resolution{}, fmt.Errorf("the last server ran inside job %s: say where the work should go now, with `scaler up`", last.Survey.Job)
	} else if intent.Purpose != Up && intent.Purpose != Work {
		return resolution{setup: last}, nil
	}
	bound := at.hasWork || at.hasJob
	if intent.Reconfigure || outlived || (!at.live && !bound && !last.Standing) {
		return fresh(last.Survey.Used)
	}
	next := last
	next.Choices = intent.Choices.Over(last.Choices)
	// What cannot be added to the last settings may yet make sense by itself.
	if err := next.derive(ctx); err != nil || !next.sameSite(last) || (at.live && next.cluster.Network != last.cluster.Network) {
		instead, freshErr := fresh(last.Survey.Used)
		switch {
		case freshErr != nil:
			return resolution{}, freshErr
		case err != nil && !instead.replaces:
			return resolution{}, err
		case at.hasWork:
			return resolution{}, fmt.Errorf("there is unfinished work under other settings (%s): "+
				"use another --dir, or move that work to the new ones with `scaler up --reconfigure`", last)
		case at.live && intent.Purpose == Work:
			return resolution{}, fmt.Errorf("a server is up with other settings (%s): use another --dir, or change them with `scaler up`", last)
		}
		return instead, nil
	}
	if at.live && intent.Purpose == Work {
		return keepLimits(last, next)
	}
	return resolution{setup: next}, nil
}

// keepLimits serves new work under a live server's limits, unless it asked to be held to fewer nodes.
func keepLimits(last, asked setup) (resolution, error) {
	switch {
	case asked.mostNodes() < last.mostNodes():
		return resolution{}, errors.New("a server is up with a higher --max-nodes (" + last.String() +
			"): lower it with `scaler up --max-nodes`, limit this sweep with --max-running, or use another --dir")
	case asked.cluster.MaxCoreHours > 0 && asked.cluster.MaxCoreHours < cmp.Or(last.cluster.MaxCoreHours, math.Inf(1)):
		return resolution{}, errors.New("a server is up with a higher --max-core-hours, or none: set it with `scaler up --max-core-hours`, or use another --dir")
	case !asked.sameLimits(last):
		return resolution{setup: last, note: "the server that is up keeps its limits (" + last.String() + "); only `scaler up` changes them"}, nil
	}
	return resolution{setup: last}, nil
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// dashboardPaths are all that the page asks for when it opens on sweep 1, and again every second or two.
var dashboardPaths = []string{"api/overview?span=10m", "api/sweeps/1", "api/sweeps/1/tasks"}

// viewer returns a way to fetch from the dashboard.
func (s *site) viewer() (func(paths ...string) error, error) {
	link, err := s.output("dashboard")
	site, token, _ := strings.Cut(strings.TrimSpace(string(link)), "#token=")
	return func(paths ...string) error {
		for _, path := range paths {
			request, _ := http.NewRequest(http.MethodGet, site+path, nil) // it is well formed
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			text, err := io.ReadAll(response.Body)
			if err = cmp.Or(err, response.Body.Close()); err != nil || response.StatusCode != http.StatusOK {
				return errors.Join(err, fmt.Errorf("%s: %.200s", path, text))
			}
		}
		return nil
	}, err
}

func inMilliseconds(name string, work func() error) figure {
	return figure{name, "ms", func() (float64, error) {
		took, err := seconds(work)
		return 1000 * took, err
	}}
}

// views looks at a million tasks on 1,000 pilots, and then measures what an open dashboard costs.
func views(s *site) error {
	pilots, err := s.haunt(1000, node, time.Minute)
	if err != nil {
		return err
	}
	pilots.failEvery.Store(100)
	if err := cmp.Or(s.writeRows(), s.scaler("submit", "--csv=rows.csv", "--reruns=0", "true")); err != nil {
		return err
	}
	pilots.rateUntil(700_000, time.Minute)
	pilots.gate.Lock()
	time.Sleep(2 * time.Second)
	fetch, err := s.viewer()
	if err == nil {
		err = report(
			inMilliseconds("status", func() error { return s.scaler("status") }),
			inMilliseconds("status --json", func() error { return s.scaler("status", "--json") }),
			inMilliseconds("report", func() error { return s.scaler("report", "1") }),
			inMilliseconds("the dashboard's files and data", func() error {
				return fetch(append([]string{"", "style.css", "app.js", "api.js", "dom.js", "charts.js", "sweep.js"}, dashboardPaths...)...)
			}),
			inMilliseconds("a page of failed tasks", func() error { return fetch("api/sweeps/1/tasks?state=failed&index=500000") }),
			inMilliseconds("a page of running tasks", func() error { return fetch("api/sweeps/1/tasks?state=running") }),
			inMilliseconds("failures by cause", func() error { return fetch("api/sweeps/1/causes") }),
		)
	}
	pilots.gate.Unlock()
	pilots.stop()
	if err := cmp.Or(err, s.kill()); err != nil {
		return err
	}
	rates, err := compare(figure{"commands, unwatched", "tasks/s", s.watched(false)}, figure{"with the dashboard's requests", "tasks/s", s.watched(true)})
	if err == nil {
		fmt.Printf("  the dashboard costs %.1f%%\n", 100*(1-rates[1]/rates[0]))
	}
	return err
}

func (s *site) watched(watch bool) func() (float64, error) {
	return func() (float64, error) {
		if err := cmp.Or(s.reset(), s.scaler("up"), s.scaler("submit", "--paused", fmt.Sprint("--array=1-", spawnTasks), "/bin/true")); err != nil {
			return 0, err
		}
		fetch, err := s.viewer()
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		go func() {
			for watch && ctx.Err() == nil && fetch(dashboardPaths...) == nil {
				time.Sleep(time.Second)
			}
		}()
		took, runErr := seconds(func() error { return cmp.Or(s.scaler("resume", "1"), s.scaler("wait", "1")) })
		return spawnTasks / took, cmp.Or(err, runErr)
	}
}

package main

import "strconv"

// pythonRaces each have scaler first.
var pythonRaces = []struct {
	work, title string
	tools       []string
}{
	{"map", "no-op map", []string{"scaler", "scaler Pool", "Dask", "Dask tuned", "Parsl", "Parsl tuned", "HyperQueue tuned", "multiprocessing", "multiprocessing tuned", "concurrent.futures"}},
	{"submit", "a loop of submit", []string{"scaler", "Dask", "Parsl tuned", "concurrent.futures"}},
	{"joblib", "joblib.Parallel", []string{"scaler", "Dask", "loky"}},
	{"trip", "one round trip after another", []string{"scaler", "Dask", "Parsl", "Parsl tuned", "HyperQueue tuned", "concurrent.futures"}},
	{"shared", "calls over a shared 200 MB", []string{"scaler", "Dask"}},
	{"arguments", "arguments of 10 MB", []string{"scaler", "Dask"}},
	{"attach", "attach, and 200,000 results", []string{"scaler"}},
	{"results", "results of 10 MB", []string{"scaler", "Dask"}},
}

func pythonCalls(s *site) error {
	for _, r := range pythonRaces {
		if *only != "" && *only != r.work {
			continue
		}
		var entrants []entrant
		for _, tool := range r.tools {
			entrants = append(entrants, s.inPython(tool, r.work))
		}
		standings, err := race(r.title, "calls/s", entrants...)
		if err != nil {
			return err
		} else if r.work == "map" {
			panels = append(panels, panel{"Python calls a second, in a map", standings})
		}
	}
	if *only != "" && *only != "first" {
		return nil
	}
	var figures []figure
	for _, tool := range []string{"scaler", "Dask", "Parsl", "HyperQueue"} {
		figures = append(figures, figure{"import to first result: " + tool, "s", func() (took float64, err error) {
			err = s.converse(tool, "first", func(hear func() string, _ func()) (err error) {
				took, err = strconv.ParseFloat(hear(), 64)
				return err
			})
			return took, err
		}})
	}
	return report(figures...)
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"scaler/internal/testrig"
)

func get(t *testing.T, method, url, token string) (code int, body string) {
	request, err := http.NewRequest(method, url, nil)
	testrig.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	testrig.Must(t, err)
	text, err := io.ReadAll(response.Body)
	testrig.Must(t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(text)
}

func TestMetricsAndTheDashboardEachNeedTheirToken(t *testing.T) {
	u := local(t)
	u.OK("up")
	u.Start("run", array(3), "test", "{i}", "!=", "2").Expect(1)
	shown := u.Start("dashboard").Expect(0, "ssh -N -L")
	site, token, _ := strings.Cut(strings.TrimSpace(shown.Stdout), "#token=")
	scraper := u.Lines(".scaler/metrics.token")[0]
	for _, c := range []struct {
		method, path, token string
		want                int
	}{
		{"GET", "healthz", "", 200}, {"GET", "metrics", "", 401}, {"GET", "api/overview", "wrong", 401}, {"GET", "api/overview", scraper, 401},
		{"POST", "api/sweeps/1/retry", "", 401}, {"GET", "api/sweeps/1/log?index=1", token, 200}, {"GET", "api/sweeps/1/log?index=9", token, 409},
	} {
		if code, body := get(t, c.method, site+c.path, c.token); code != c.want {
			t.Errorf("%+v: %d %s", c, code, body)
		}
	}
	_, text := get(t, "GET", site+"metrics", scraper)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if _, err := parser.TextToMetricFamilies(strings.NewReader(text)); err != nil || !strings.Contains(text, `scaler_tasks{state="failed"} 1`) || !strings.Contains(text, "scaler_attempts_total 3") {
		t.Errorf("%v in:\n%s", err, text)
	}
	port := strings.Trim(site[strings.LastIndex(site, ":"):], ":/")
	u.OK("down")
	u.OK("up", "--http-port="+port)
	if code, _ := get(t, "GET", site+"metrics", scraper); code != 200 {
		t.Errorf("after a restart, /metrics gives %d", code)
	}
	if code, _ := get(t, "GET", site+"api/overview", token); code != 401 || strings.Contains(strings.Join(u.Lines(".scaler/server.log"), ""), token) {
		t.Errorf("the last server's token gives %d, or is in the log", code)
	}
}

func TestTheLogIsJSONAndIsRotated(t *testing.T) {
	u := local(t, "SCALER_LOG_FORMAT=json")
	u.OK("run", "true")
	u.OK("down")
	testrig.Must(t, os.Truncate(u.StateDir()+"/server.log", 10<<20))
	u.OK("run", "true")
	u.OK("down")
	old, _ := filepath.Glob(u.StateDir() + "/server-*.log")
	lines := u.Lines(".scaler/server.log")
	if len(old) != 1 || len(lines) < 3 || slices.ContainsFunc(lines, func(line string) bool { return !json.Valid([]byte(line)) }) {
		t.Errorf("the old logs are %q, and the new one is %.500q", old, lines)
	}
}

func TestOnFinishRunsWhenASweepEndsEvenAcrossACrash(t *testing.T) {
	u := local(t)
	const note = `echo "$SCALER_SWEEP_NAME $SCALER_SWEEP_STATE" >> notes`
	u.Start("run", "--name=a", "--on-finish="+note, "false").Expect(1)
	u.AwaitLines("notes", 1)
	u.OK("up", "--on-finish=echo >> tries; until [ -e go ]; do sleep 0.1; done; mkdir once && "+note)
	u.OK("run", "--name=b", "true")
	awaitTries := func(n int) {
		testrig.Eventually(t, func() error {
			text, _ := os.ReadFile(u.Home + "/tries")
			return testrig.Unless(len(text) == n, "it was tried %d times", len(text))
		})
	}
	awaitTries(1)
	signal(t, u.Status().Server.PID, syscall.SIGKILL)
	u.OK("up")
	awaitTries(2)
	u.Write("go", "")
	u.Start("run", "--name=c", array(50), "--max-running=1", "--max-failures=1", "--on-finish="+note, "false").Expect(1)
	u.AwaitLines("notes", 3)
	if got := u.Lines("notes"); !slices.Equal(got, []string{"a failed", "b done", "c paused"}) {
		t.Errorf("got %q", got)
	}
}

func TestWatchFitsATerminalAndIsPlainInAPipe(t *testing.T) {
	u := local(t)
	u.OK("up")
	for i := range 30 {
		u.OK("submit", fmt.Sprint("--name=a-rather-long-name-", i), array(1_000_000), "sleep", "0.2")
	}
	u.Await(func(s testrig.Status) bool { return s.Tasks.Done > 80 })
	piped := u.Spawn("timeout", "--preserve-status", "3", "scaler", "status", "--watch").Expect(0).Stdout
	drawn := u.Spawn("script", "-qec", "stty cols 80 rows 24; timeout --foreground --preserve-status 3 scaler status --watch", "/dev/null").Expect(0).Stdout
	frames := strings.Split(drawn, "\x1b[H")
	screen := regexp.MustCompile(`\x1b\[[?0-9]*[A-Za-z]|\r`).ReplaceAllString(frames[len(frames)-1], "")
	if strings.ContainsFunc(piped, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' }) || strings.Count(screen, "\n") > 23 || !strings.HasSuffix(drawn, "\x1b[?1049l") {
		t.Errorf("a pipe got:\n%q\nand a terminal:\n%q", piped, drawn)
	}
	for _, picture := range []string{piped, screen} {
		if regexp.MustCompile(`(?m)^.{80}`).MatchString(picture) || !regexp.MustCompile(`(?s)/1000000 .*queued tasks .*cores held .*the limit is 4`).MatchString(picture) {
			t.Errorf("got:\n%s", picture)
		}
	}
}

func TestAReportAdvisesAndNeedsNoServer(t *testing.T) {
	u := local(t)
	u.Start("run", "--name=fit", array(3), "--cpus=2", "--mem=2G", "--shell", `hog $(({i} * 100)) 1 && [ {i} != 1 ] || { echo bad $$ >&2; false; }`).Expect(1)
	u.OK("down")
	report := u.OK("report", "fit")
	for _, want := range []string{`2 done, 1 failed`, `Core-hours: 0\.0\d+ held, 0\.0\d+ used`, `Largest: +task 3 \(3\d\dM\)`, `1 like task 1: exit code 1: bad`, `asked for 2G and peaked at 3\d\dM`, `try --cpus 1`} {
		if !regexp.MustCompile(want).MatchString(report) {
			t.Errorf("no %s in:\n%s", want, report)
		}
	}
	var hours struct {
		Held float64 `json:"held_core_h"`
		Used float64 `json:"used_core_h"`
	}
	if testrig.Must(t, json.Unmarshal([]byte(u.OK("report", "--json")), &hours)); hours.Used < 6.0/3600 || hours.Held < hours.Used {
		t.Errorf("got %+v", hours)
	}
}

// Package dashboard serves the web dashboard, Prometheus metrics and a health check, on loopback.
package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"time"

	"scaler/queue/client"
	"scaler/queue/wire"
)

//go:embed static
var static embed.FS

// Options say where to listen, and what to show.
type Options struct {
	Port   int // zero for any
	Client *client.Client
	// Wake, unless nil, keeps a server that runs tasks up until it is told to let go.
	Wake func(context.Context) (letGo func(), err error)
	// MetricsToken, unless empty, opens /metrics and nothing else.
	MetricsToken string
}

// Address is where a dashboard is. Its token dies with it: a page left open must not hand anything
// of use to whoever listens on that port next.
type Address struct {
	Port  int
	Token string
}

// Link has the token in its fragment, which the browser keeps to itself. The page sends it in a
// header, since a cookie would also go to every other user's port on this host.
func (a Address) Link() string { return fmt.Sprintf("http://127.0.0.1:%d/#token=%s", a.Port, a.Token) }

// Site is a dashboard that is being served.
type Site struct {
	Address
	Client  *client.Client
	options Options
	server  *http.Server
	// turn guards the client, which serves one goroutine.
	turn sync.Mutex
}

// Open starts serving.
func Open(options Options) (*Site, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", options.Port))
	if err != nil {
		return nil, fmt.Errorf("cannot serve the dashboard; choose another port: %w", err)
	}
	s := &Site{Address: Address{listener.Addr().(*net.TCPAddr).Port, rand.Text()}, Client: options.Client, options: options}
	s.server = &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() { _ = s.server.Serve(listener) }() // until Close
	return s, nil
}

// Close stops serving.
func (s *Site) Close() { _ = s.server.Close() }

func (s *Site) routes() http.Handler {
	files, _ := fs.Sub(static, "static") // it is there
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("GET /healthz", s.health)
	mux.Handle("GET /metrics", guard(s.metrics(), s.Token, s.options.MetricsToken))
	for pattern, answer := range map[string]answerer{
		"GET /api/overview":                s.overview,
		"GET /api/sweeps/{sweep}":          s.report,
		"GET /api/sweeps/{sweep}/causes":   s.causes,
		"GET /api/sweeps/{sweep}/tasks":    s.tasks,
		"GET /api/sweeps/{sweep}/log":      s.log,
		"POST /api/sweeps/{sweep}/{order}": s.steer,
	} {
		mux.Handle(pattern, guard(s.asJSON(answer), s.Token))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; require-trusted-types-for 'script'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func guard(next http.Handler, tokens ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, token := range tokens {
			if token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1 {
				next.ServeHTTP(w, r)
				return
			}
		}
		http.Error(w, "This needs a token. Open the link that `scaler dashboard` prints, or for /metrics send that in the state directory's metrics.token as a bearer token.", http.StatusUnauthorized)
	})
}

// answerer has the client to itself.
type answerer func(*http.Request) (any, error)

func (s *Site) asJSON(answer answerer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.turn.Lock()
		value, err := answer(r)
		s.turn.Unlock()
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the page has gone, or asks again
	})
}

// status is answered only once the ledger has taken all that came before.
func (s *Site) status() (wire.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	s.turn.Lock()
	defer s.turn.Unlock()
	return client.Call(ctx, s.Client, wire.GetStatus, wire.None{})
}

// health needs no token, so it says nothing more than yes or no.
func (s *Site) health(w http.ResponseWriter, _ *http.Request) {
	if status, err := s.status(); err != nil || status.Server.Down || status.Disk.Tight() {
		http.Error(w, "not ok", http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

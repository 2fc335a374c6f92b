package server

import (
	"context"
	"fmt"

	"scaler/internal/dashboard"
	"scaler/queue/client"
	"scaler/queue/wire"
)

// OpenDashboard has the server serve the dashboard on a port, or with zero on any.
const OpenDashboard wire.Method[int, dashboard.Address] = "server.dashboard"

// openWeb serves the dashboard and the metrics, as a client like any other, but one that keeps no server up.
func (s *server) openWeb(ctx context.Context, port int) (dashboard.Address, error) {
	if s.web != nil && (port == 0 || port == s.web.Port) {
		return s.web.Address, nil
	}
	if configured := s.setup.cluster.HTTPPort; configured != 0 && port != configured && s.web != nil && s.web.Port == configured {
		return dashboard.Address{}, fmt.Errorf("the server has it on port %d (--http-port): leave out --port, or add --foreground", configured)
	}
	dial := func(ctx context.Context) (*wire.Conn, error) { return wire.Dial(ctx, s.Dir.AccessFile(), "dashboard") }
	conn, err := dial(ctx)
	if err != nil {
		return dashboard.Address{}, err
	}
	token, err := s.Dir.MetricsToken()
	var site *dashboard.Site
	if err == nil {
		site, err = dashboard.Open(dashboard.Options{Port: port, Client: client.New(conn, dial), MetricsToken: token})
	}
	if err != nil {
		conn.Close()
		return dashboard.Address{}, err
	}
	s.closeWeb()
	s.web = site
	return site.Address, nil
}

func (s *server) closeWeb() {
	if s.web != nil {
		s.web.Close()
		s.web.Client.Conn().Close()
	}
}

// openConfiguredWeb fails only `up`: work should not wait because someone has taken the port.
func (s *server) openConfiguredWeb(ctx context.Context, purpose Purpose) (err error) {
	if port := s.setup.cluster.HTTPPort; port != 0 && s.role == worker {
		if _, err = s.openWeb(ctx, port); err != nil && purpose != Up {
			s.Log.Warn("cannot serve the dashboard and metrics", "error", err)
			return nil
		}
	}
	return err
}

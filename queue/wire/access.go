package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"scaler/queue/ledger"
)

const (
	// ServerName is the name in the server's certificate. Trust rests on the certificate itself, so
	// the server may be reached under any address.
	ServerName = "scaler"

	dialTimeout = 5 * time.Second
)

// Access is the content of the access file: all that is needed to reach a server and to trust it.
type Access struct {
	Protocol int    `json:"protocol"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Epoch    int    `json:"epoch"`
	// The rest leads either to the server's own NATS, or to an External one.
	Addresses   []string `json:"addresses,omitempty"`
	Certificate string   `json:"certificate,omitempty"`
	Token       string   `json:"token,omitempty"`
	External    External `json:"external,omitzero"`
}

// Conn is a connection to one server.
type Conn struct {
	*nats.Conn
	// Epoch grows with each server. It is in every request's subject, so one that was replaced hears none.
	Epoch int
}

func (c *Conn) subject(method string) string { return "server." + strconv.Itoa(c.Epoch) + "." + method }

// User is the NATS user that the token belongs to.
const User = "scaler"

// ErrOtherProtocol means that the server is another version of scaler.
var ErrOtherProtocol = errors.New("use the same version of scaler on both sides")

// Dial reads the access file and connects to the first of its addresses that answers, trying them
// side by side. The connection never reconnects: a restarted server has a new address.
func Dial(ctx context.Context, accessFile, name string) (*Conn, error) {
	text, err := os.ReadFile(accessFile)
	if err != nil {
		return nil, err
	}
	var access Access
	if err := json.Unmarshal(text, &access); err != nil {
		return nil, fmt.Errorf("reading %s: %w", accessFile, err)
	}
	if access.Protocol != Protocol {
		return nil, fmt.Errorf("the server (pid %d on %s) speaks protocol %d and this program speaks %d: %w",
			access.PID, access.Host, access.Protocol, Protocol, ErrOtherProtocol)
	}
	options := []nats.Option{
		nats.Name(name), nats.SyncQueueLen(ledger.SyncQueueLen), nats.NoReconnect(), nats.Timeout(dialTimeout), nats.PingInterval(10 * time.Second), nats.SkipHostLookup(),
		nats.ErrorHandler(func(conn *nats.Conn, _ *nats.Subscription, _ error) { conn.Close() }),
	}
	conn := &Conn{Epoch: access.Epoch}
	if access.External.URL != "" {
		if conn.Conn, err = access.External.Connect(options...); err != nil {
			return nil, err
		}
		return conn, conn.heedServer(name == ClientName)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(access.Certificate))
	config := &tls.Config{RootCAs: roots, ServerName: ServerName, MinVersion: tls.VersionTLS13}
	if conn.Conn, err = race(ctx, access.Addresses, append(options, nats.UserInfo(User, access.Token), nats.Secure(config))); err != nil {
		return nil, fmt.Errorf("cannot reach the server (pid %d on %s):\n%w", access.PID, access.Host, err)
	}
	return conn, nil
}

// race gives each address a head start on the next, so that the usual case costs one handshake.
func race(ctx context.Context, addresses []string, options []nats.Option) (*nats.Conn, error) {
	const headStart = 100 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn *nats.Conn
		err  error
	}
	outcomes := make(chan outcome)
	try := func(address string) {
		conn, err := nats.Connect("tls://"+address, options...)
		if dial, ok := errors.AsType[*net.OpError](err); ok {
			err = dial.Err
		} else if errors.Is(err, nats.ErrNoServers) {
			err = errors.New("connection refused")
		}
		if err != nil {
			err = fmt.Errorf("  %s: %w", address, err)
		}
		select {
		case outcomes <- outcome{conn, err}:
		case <-ctx.Done():
			conn.Close()
		}
	}
	var failures []error
	for started := 0; len(failures) < len(addresses); {
		if started < len(addresses) {
			go try(addresses[started])
			started++
		}
		select {
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			failures = append(failures, o.err)
		case <-time.After(headStart):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if failures == nil {
		return nil, errors.New("  the access file lists no address")
	}
	return nil, errors.Join(failures...)
}

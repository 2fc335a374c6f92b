package server

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"scaler/internal/statedir"
	"scaler/queue/ledger"
	"scaler/queue/wire"
)

const systemUser = "system"

// broker is the NATS that a server works through.
type broker interface {
	connection() *wire.Conn
	// admit lets others connect, and says in the access how. It returns where it listens, with the port filled in.
	admit(access *wire.Access, on endpoint, advertise string) (endpoint, error)
	// onDisconnect calls notify with the name of each connection that closes.
	onDisconnect(notify func(name string)) error
	// clients counts the connections of clients.
	clients() int
	// failed tells of an error that it cannot go on after.
	failed() <-chan error
	stop()
}

// embedded is a NATS server in this process.
type embedded struct {
	server   *natsserver.Server
	options  *natsserver.Options
	identity statedir.Identity
	log      *brokerLog
	conn     *wire.Conn
	system   *nats.Conn
}

// startEmbedded starts NATS for this process alone. Where it should listen depends on what the ledger holds.
func startEmbedded(dir statedir.Dir, identity statedir.Identity, epoch int, log hclog.Logger) (*embedded, error) {
	certificate, err := tls.X509KeyPair([]byte(identity.Certificate), []byte(identity.Key))
	if err != nil {
		return nil, fmt.Errorf("reading the certificate in %s: %w", dir, err)
	}
	systemAccount, systemToken := natsserver.NewAccount("SYS"), rand.Text()
	options := &natsserver.Options{
		ServerName: wire.ServerName, DontListen: true, NoSigs: true,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13},
		// Thousands of pilots may reconnect at once.
		TLSTimeout: 30, AuthTimeout: 30, WriteDeadline: time.Minute,
		Accounts: []*natsserver.Account{systemAccount}, SystemAccount: systemAccount.Name,
		Users: []*natsserver.User{
			{Username: wire.User, Password: identity.Token},
			{Username: systemUser, Password: systemToken, Account: systemAccount},
		},
		MaxPayload: ledger.MaxMessage, MaxPending: 512 << 20,
		JetStream: true, StoreDir: dir.Store(), DisableJetStreamBanner: true, SyncAlways: true,
		SyncInterval: 10 * time.Second, // also how soon the space of a removed sweep is given back
		// The queue keeps the budget. JetStream's own would go by free space, which says nothing of a quota.
		JetStreamMaxStore: math.MaxInt64 / 4, JetStreamMaxMemory: math.MaxInt64 / 4,
	}
	server, err := natsserver.NewServer(options)
	if err != nil {
		return nil, err
	}
	b := &embedded{identity: identity, conn: &wire.Conn{Epoch: epoch}, server: server, options: options, log: &brokerLog{log: log.Named("nats"), fatal: make(chan error, 1)}}
	server.SetLogger(b.log, false, false)
	server.Start()
	err = b.log.failure()
	if err == nil {
		b.conn.Conn, err = b.connect(wire.User, identity.Token, log)
	}
	if err == nil {
		b.system, err = b.connect(systemUser, systemToken, log)
	}
	if err != nil {
		b.stop()
		return nil, err
	}
	return b, nil
}

func (b *embedded) connect(user, token string, log hclog.Logger) (*nats.Conn, error) {
	return nats.Connect("", nats.InProcessServer(b.server), nats.UserInfo(user, token), nats.SyncQueueLen(ledger.SyncQueueLen),
		nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.Timeout(time.Minute),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("internal connection", "error", err) }))
}

func (b *embedded) connection() *wire.Conn { return b.conn }
func (b *embedded) failed() <-chan error   { return b.log.fatal }

func (b *embedded) admit(access *wire.Access, on endpoint, advertise string) (_ endpoint, err error) {
	b.options.Host, b.options.Port = on.host, on.port
	b.server.AcceptLoop(make(chan struct{}))
	if listening, ok := b.server.Addr().(*net.TCPAddr); ok {
		on.port = listening.Port
	}
	access.Certificate, access.Token = b.identity.Certificate, b.identity.Token
	access.Addresses, err = addresses(on, advertise, access.Host)
	return on, cmp.Or(b.log.failure(), err)
}

func (b *embedded) onDisconnect(notify func(name string)) error {
	_, err := b.system.Subscribe("$SYS.ACCOUNT.*.DISCONNECT", func(message *nats.Msg) {
		var event natsserver.DisconnectEventMsg
		if json.Unmarshal(message.Data, &event) == nil {
			notify(event.Client.Name)
		}
	})
	return err
}

func (b *embedded) clients() (n int) {
	list, _ := b.server.Connz(&natsserver.ConnzOptions{Limit: math.MaxInt32}) // only bad options fail
	for _, connection := range list.Conns {
		if connection.Name == wire.ClientName {
			n++
		}
	}
	return n
}

func (b *embedded) stop() {
	if b.conn.Conn != nil {
		_ = b.conn.FlushTimeout(time.Second) // the last replies, if they can still be sent
	}
	b.conn.Close()
	b.system.Close()
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

// brokerLog sends NATS's log to ours.
type brokerLog struct {
	log   hclog.Logger
	fatal chan error
}

func (l *brokerLog) Noticef(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l *brokerLog) Debugf(format string, args ...any)  { l.log.Trace(fmt.Sprintf(format, args...)) }
func (l *brokerLog) Tracef(string, ...any)              {} // traces hold messages, and so secrets

// Errorf takes a failed write for fatal. JetStream would never answer it, nor take another.
func (l *brokerLog) Errorf(format string, args ...any) {
	if err := fmt.Errorf(format, args...); statedir.IsFull(err) || strings.Contains(strings.ToLower(err.Error()), "critical write error") {
		l.Fatalf("%s", err)
	} else {
		l.log.Error(err.Error())
	}
}

func (l *brokerLog) Warnf(format string, args ...any) {
	// Hashing the token would protect nothing: it is random, and the access file must hold it anyway.
	// Large messages are rare: only a submission with millions of needs is one.
	if strings.HasPrefix(format, "Stream create failed") { // the reply does not say why
		l.Errorf(format, args...)
	} else if !strings.HasPrefix(format, "Plaintext passwords") && !strings.HasPrefix(format, "Maximum payloads") {
		l.log.Warn(fmt.Sprintf(format, args...))
	}
}

func (l *brokerLog) Fatalf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.log.Error(message)
	select {
	case l.fatal <- errors.New(message):
	default:
	}
}

// failure returns the fatal error that NATS has logged, which is its only way to report one.
func (l *brokerLog) failure() error {
	select {
	case err := <-l.fatal:
		return err
	default:
		return nil
	}
}

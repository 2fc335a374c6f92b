package server

import (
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

// broker is the embedded NATS server.
type broker struct {
	server       *natsserver.Server
	options      *natsserver.Options
	log          *brokerLog
	conn, system *nats.Conn
}

// startBroker starts NATS for this process alone. Where it should listen depends on what the ledger holds.
func startBroker(dir statedir.Dir, identity statedir.Identity, log hclog.Logger) (*broker, error) {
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
	b := &broker{server: server, options: options, log: &brokerLog{log: log.Named("nats"), fatal: make(chan error, 1)}}
	server.SetLogger(b.log, false, false)
	server.Start()
	err = b.log.failure()
	if err == nil {
		b.conn, err = b.connect(wire.User, identity.Token, log)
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

func (b *broker) connect(user, token string, log hclog.Logger) (*nats.Conn, error) {
	return nats.Connect("", nats.InProcessServer(b.server), nats.UserInfo(user, token),
		nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.Timeout(time.Minute),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("internal connection", "error", err) }))
}

// listen accepts connections on the endpoint, and returns it with its port, which may have been zero.
func (b *broker) listen(address endpoint) (endpoint, error) {
	b.options.Host, b.options.Port = address.host, address.port
	b.server.AcceptLoop(make(chan struct{}))
	if listening, ok := b.server.Addr().(*net.TCPAddr); ok {
		address.port = listening.Port
	}
	return address, b.log.failure()
}

// onDisconnect calls notify with the name of each connection that closes.
func (b *broker) onDisconnect(notify func(name string)) error {
	_, err := b.system.Subscribe("$SYS.ACCOUNT.*.DISCONNECT", func(message *nats.Msg) {
		var event natsserver.DisconnectEventMsg
		if json.Unmarshal(message.Data, &event) == nil {
			notify(event.Client.Name)
		}
	})
	return err
}

// clients counts the connections of clients.
func (b *broker) clients() (n int) {
	list, _ := b.server.Connz(&natsserver.ConnzOptions{Limit: math.MaxInt32}) // only bad options fail
	for _, connection := range list.Conns {
		if connection.Name == wire.ClientName {
			n++
		}
	}
	return n
}

func (b *broker) stop() {
	if b.conn != nil {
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
func (l *brokerLog) Errorf(format string, args ...any)  { l.log.Error(fmt.Sprintf(format, args...)) }

func (l *brokerLog) Warnf(format string, args ...any) {
	// Hashing the token would protect nothing: it is random, and the access file must hold it anyway.
	// Large messages are rare: only a submission with millions of needs is one.
	if !strings.HasPrefix(format, "Plaintext passwords") && !strings.HasPrefix(format, "Maximum payloads") {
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

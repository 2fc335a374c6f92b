package wire

import (
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
)

// External is a NATS cluster that holds the queue in place of the server's own. It is saved with the settings.
type External struct {
	// URL lists its servers, with commas between. It can hold a password, so it is never shown.
	URL string `json:"url,omitempty"`
	// These name files.
	CA          string `json:"ca,omitempty"`
	Cert        string `json:"cert,omitempty"`
	Key         string `json:"key,omitempty"`
	Credentials string `json:"credentials,omitempty"`
	Replicas    int    `json:"replicas,omitempty"`
}

const (
	// BeatSubject is where a server on an External cluster shows that it lives. The message is the
	// least epoch that a connection may have: one with less closes, and so finds the present server.
	BeatSubject = "server.beat"
	// CensusSubject is where each client answers.
	CensusSubject = "client.census"
)

// Connect connects to any of its servers.
func (e External) Connect(options ...nats.Option) (*nats.Conn, error) {
	if e.CA != "" {
		options = append(options, nats.RootCAs(e.CA))
	}
	if e.Cert != "" {
		options = append(options, nats.ClientCert(e.Cert, e.Key))
	}
	if e.Credentials != "" {
		options = append(options, nats.UserCredentials(e.Credentials))
	}
	conn, err := nats.Connect(e.URL, options...)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the NATS cluster of queue.url: %w", err)
	}
	return conn, nil
}

// heedServer makes up for a connection that outlives its server, and that the server cannot see.
func (c *Conn) heedServer(isClient bool) error {
	_, err := c.Subscribe(BeatSubject, func(beat *nats.Msg) {
		if least, _ := strconv.Atoi(string(beat.Data)); c.Epoch < least {
			c.Close()
		}
	})
	if err == nil && isClient {
		err = c.AnswerAt(CensusSubject)
	}
	return err
}

// AnswerAt gives an empty reply to every request on a subject.
func (c *Conn) AnswerAt(subject string) error {
	_, err := c.Subscribe(subject, func(request *nats.Msg) { _ = request.Respond(nil) }) // it will be asked again
	return err
}

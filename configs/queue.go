package configs

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"scaler/queue/wire"
)

// queueSettings are those of a NATS cluster. The names of files are taken from the directory of the configuration.
func queueSettings(dir string) []setting[wire.External] {
	file := func(key string, place func(*wire.External) *string) setting[wire.External] {
		return setting[wire.External]{key: key, set: func(e *wire.External, text string) (err error) {
			if !filepath.IsAbs(text) && !strings.HasPrefix(text, "~/") {
				text = filepath.Join(dir, text)
			}
			if *place(e), err = absolute(text); err == nil {
				_, err = os.Stat(*place(e))
			}
			return err
		}}
	}
	return []setting[wire.External]{
		{key: "url", set: setQueueURL},
		file("ca", func(e *wire.External) *string { return &e.CA }),
		file("cert", func(e *wire.External) *string { return &e.Cert }),
		file("key", func(e *wire.External) *string { return &e.Key }),
		file("credentials", func(e *wire.External) *string { return &e.Credentials }),
		{key: "replicas", set: func(e *wire.External, text string) (err error) {
			e.Replicas, err = parseCount(text, 1, 5)
			return err
		}},
	}
}

func setQueueURL(e *wire.External, text string) error {
	for one := range strings.SplitSeq(text, ",") {
		// The error would repeat any password.
		if parsed, err := url.Parse(strings.TrimSpace(one)); err != nil || parsed.Host == "" || parsed.Scheme != "tls" && parsed.Scheme != "nats" {
			return errors.New("write it as tls://HOST:PORT, with commas between several")
		}
	}
	e.URL, e.Replicas = text, cmp.Or(e.Replicas, 3)
	return nil
}

// readQueueVariable lets SCALER_QUEUE_URL beat the files.
func readQueueVariable(e *wire.External) (err error) {
	name := variable("queue-url")
	if text := os.Getenv(name); strings.Contains(text, "@") {
		err = errors.New("jobs and tasks would inherit its password: put that in a file, as queue.url")
	} else if text != "" {
		err = setQueueURL(e, text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

package statedir

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/wire"
)

// Identity is what is made on a state directory's first start, and kept for good.
type Identity struct {
	Format int `json:"format"`
	// ID is in the name of every job, to tell this directory's from the user's others.
	ID          string `json:"id"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	Token       string `json:"token"`
}

// Identity reads the identity, making it if need be. The caller must hold the directory.
func (d Dir) Identity() (Identity, error) {
	path := d.join("identity.json")
	var identity Identity
	found, err := ReadJSON(path, &identity)
	switch {
	case err != nil:
		return identity, err
	case found && identity.Format == 1: // from now on, the first release could not read it
		identity.Format = ledger.Format
		return identity, WriteJSON(path, identity)
	case found && identity.Format != ledger.Format:
		return identity, fmt.Errorf("%s is in format %d and this scaler reads up to format %d: use the version that wrote it, or another --dir",
			d, identity.Format, ledger.Format)
	case found:
		return identity, nil
	}
	if identity, err = newIdentity(); err != nil {
		return identity, fmt.Errorf("making a certificate: %w", err)
	}
	return identity, WriteJSON(path, identity)
}

func newIdentity() (Identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Identity{}, err
	}
	// Clients trust this one certificate and no other, so its dates only have to stay out of the way.
	template := &x509.Certificate{
		DNSNames: []string{wire.ServerName}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(100, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Identity{}, err
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	return Identity{
		Format: ledger.Format, ID: strings.ToLower(rand.Text()[:8]), Token: rand.Text(),
		Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		Key:         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})),
	}, err
}

// MetricsToken returns the credential of /metrics, which is kept in a file for Prometheus to read.
func (d Dir) MetricsToken() (string, error) {
	path := d.join("metrics.token")
	token, err := os.ReadFile(path)
	if len(token) == 0 {
		token = []byte(rand.Text())
		err = os.WriteFile(path, token, 0o600)
	}
	return strings.TrimSpace(string(token)), err
}

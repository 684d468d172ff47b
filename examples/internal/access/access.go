// Package access makes the credentials of a throwaway API server on loopback.
package access

import (
	"crypto/rand"
	"net"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// Credentials let a server and its one administrator recognise each other.
type Credentials struct {
	CertFile, KeyFile string // The serving certificate, for 127.0.0.1.
	Token             string // The administrator's bearer token.
	Kubeconfig        string // The path that WriteKubeconfig writes to.

	certPEM []byte
}

// New generates credentials and keeps their files in dir.
func New(dir string) (*Credentials, error) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return nil, err
	}
	c := &Credentials{
		CertFile:   filepath.Join(dir, "tls.crt"),
		KeyFile:    filepath.Join(dir, "tls.key"),
		Token:      rand.Text(),
		Kubeconfig: filepath.Join(dir, "kubeconfig"),
		certPEM:    certPEM,
	}
	if err := os.WriteFile(c.CertFile, certPEM, 0o600); err != nil {
		return nil, err
	}
	return c, os.WriteFile(c.KeyFile, keyPEM, 0o600)
}

// Config returns the administrator's configuration for a server at addr, with no client rate limit.
func (c *Credentials) Config(addr net.Addr) *rest.Config {
	return &rest.Config{
		Host:            "https://" + addr.String(),
		BearerToken:     c.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.certPEM},
		QPS:             -1,
	}
}

// WriteKubeconfig saves Config(addr) in a file that only the current user can read.
func (c *Credentials) WriteKubeconfig(addr net.Addr) error {
	const name = "safereconcile"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.Config(addr).Host, CertificateAuthorityData: c.certPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: c.Token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: "default"}},
		CurrentContext: name,
	}, c.Kubeconfig)
}

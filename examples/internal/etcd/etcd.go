// Package etcd runs a throwaway single-member etcd inside the process.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// maxSocketPath is the longest Unix socket path on macOS; Linux allows 107.
const maxSocketPath = 103

// Server is a running etcd. It has no authentication, so it opens no port: it
// listens on a Unix socket in a directory that only the current user can enter.
type Server struct {
	etcd *embed.Etcd
	dir  string
}

// Start returns once etcd serves requests. ctx bounds the start only.
func Start(ctx context.Context) (*Server, error) {
	dir, err := makeDir()
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	s := &Server{dir: dir}

	cfg := embed.NewConfig()
	cfg.Dir = filepath.Join(dir, "data")
	cfg.ListenClientUrls = []url.URL{socket(dir)}
	cfg.AdvertiseClientUrls = cfg.ListenClientUrls
	// A member must name a peer address, although a lone one never uses it.
	cfg.ListenPeerUrls = nil
	cfg.AdvertisePeerUrls = []url.URL{{Scheme: "unix", Path: filepath.Join(dir, "peer")}}
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	cfg.TickMs, cfg.ElectionMs = 20, 200 // The start waits for one election.
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())

	if s.etcd, err = embed.StartEtcd(cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("etcd: %w", err), os.RemoveAll(dir))
	}
	select {
	case <-s.etcd.Server.ReadyNotify():
		return s, nil
	case err = <-s.etcd.Err():
	case <-ctx.Done():
		err = ctx.Err()
	}
	// Close waits for listeners that wait for readiness, unless the server has stopped.
	s.etcd.Server.Stop()
	return nil, errors.Join(fmt.Errorf("etcd: starting: %w", err), s.Close())
}

// URL returns the address to give an API server.
func (s *Server) URL() string { return "unix://" + socket(s.dir).Path }

// Close stops etcd and deletes its data.
func (s *Server) Close() error {
	s.etcd.Close()
	return os.RemoveAll(s.dir)
}

func socket(dir string) url.URL {
	return url.URL{Scheme: "unix", Path: filepath.Join(dir, "sock")}
}

// makeDir falls back to /tmp when a socket under TMPDIR would be out of reach.
func makeDir() (string, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return "", err
	}
	if len(socket(filepath.Join(parent, "etcd-4294967295")).Path) > maxSocketPath {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "etcd-")
}

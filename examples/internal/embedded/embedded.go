// Package embedded runs a real Kubernetes API server for custom resources
// inside the process: k8s.io/apiextensions-apiserver on an embedded etcd. It
// needs nothing but Go, listens on loopback, and admits only the holder of its
// kubeconfig.
//
// It has no built-in kinds (no Namespace, Event, Secret or Lease), no garbage
// collector and no admission. Any namespace name can be used without creating it.
//
// The server logs through klog, as controllers do. Start makes klog drop the
// server's lines and write all others to standard error. A program that calls
// klog.SetLogger bypasses that filter and receives both.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/access"
	"github.com/safereconcile/safereconcile/examples/internal/etcd"
)

const readyTimeout = 2 * time.Minute

// Server is a running API server. Its methods are safe for concurrent use.
type Server struct {
	config     *rest.Config
	kubeconfig string

	cleanups  []func() error // Run in reverse order.
	closeOnce sync.Once
	closeErr  error
}

// Start returns once the server is ready. ctx bounds the start only: the server
// runs until Close, so that it outlives the controllers that ctx stops. A Start
// that fails or is cancelled leaves nothing behind.
func Start(ctx context.Context) (*Server, error) {
	filterLogs()
	s := &Server{}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("embedded: starting the API server: %w", err), s.Close())
	}
	return s, nil
}

// Config returns a new copy of the administrator's configuration, with no client rate limit.
func (s *Server) Config() *rest.Config { return rest.CopyConfig(s.config) }

// Kubeconfig returns the path of a kubeconfig file that lasts until Close.
func (s *Server) Kubeconfig() string { return s.kubeconfig }

// Close stops the server and deletes its files. Further calls return the same result.
func (s *Server) Close() error {
	s.closeOnce.Do(func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			s.closeErr = errors.Join(s.closeErr, cleanup())
		}
	})
	return s.closeErr
}

func (s *Server) onClose(cleanup func() error) { s.cleanups = append(s.cleanups, cleanup) }

func (s *Server) start(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "apiserver-")
	if err != nil {
		return err
	}
	s.onClose(func() error { return os.RemoveAll(dir) })

	creds, err := access.New(dir)
	if err != nil {
		return err
	}
	store, err := etcd.Start(ctx)
	if err != nil {
		return err
	}
	s.onClose(store.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.onClose(func() error {
		_ = listener.Close() // A server that ran has closed it already.
		return nil
	})
	s.config, s.kubeconfig = creds.Config(listener.Addr()), creds.Kubeconfig
	if err := creds.WriteKubeconfig(listener.Addr()); err != nil {
		return err
	}

	server, err := newAPIServer(listener, store.URL(), creds)
	if err != nil {
		return err
	}
	// Stopping a server whose start-up hooks still run makes it exit the
	// process, so a cancellation has to wait for readiness.
	if err := s.run(server); err != nil {
		return err
	}
	return ctx.Err()
}

// run starts the server and waits until it is ready.
func (s *Server) run(server *genericapiserver.GenericAPIServer) error {
	client, err := discovery.NewDiscoveryClientForConfig(s.config)
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	stopped := make(chan struct{})
	var runErr error
	go func() {
		defer close(stopped)
		runErr = server.PrepareRun().RunWithContext(running)
	}()
	s.onClose(func() error {
		stop()
		<-stopped
		return runErr
	})

	ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
	defer cancel()
	for {
		err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		if err == nil {
			return nil
		}
		select {
		case <-stopped:
			return errors.New("it stopped before it was ready")
		case <-ctx.Done():
			return fmt.Errorf("not ready after %v: %w", readyTimeout, err)
		case <-time.After(25 * time.Millisecond):
		}
	}
}

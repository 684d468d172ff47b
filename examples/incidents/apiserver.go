package main

import (
	"context"
	"embed"
	"io/fs"
	"sync"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/ipam/crds"
)

const onAPIServer = "real API server, in this process"

//go:embed installations.yaml
var installationCRD embed.FS

// apiServer is started by the first incident that needs it, so that the others
// do not wait for it.
type apiServer struct {
	once    sync.Once
	running *embedded.Server
	err     error
}

func (a *apiServer) get(ctx context.Context) (*embedded.Server, error) {
	a.once.Do(func() {
		a.running, a.err = embedded.Start(ctx)
		for _, files := range []fs.FS{crds.FS, installationCRD} {
			if a.err == nil {
				a.err = crd.Install(ctx, a.running.Config(), files)
			}
		}
	})
	return a.running, a.err
}

// close must follow the last call of get.
func (a *apiServer) close() error {
	if a.running == nil {
		return nil
	}
	return a.running.Close()
}

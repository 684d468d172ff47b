package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"slices"
)

// An owner is the test, or the program, that a control plane ends with.
type owner interface {
	Context() context.Context
	TempDir() string
	Cleanup(func())
	Failed() bool
	Errorf(format string, args ...any)
	Log(args ...any)
}

// Run is [Start] for a program. It calls use with a control plane, and then
// stops that and deletes its data.
func Run(ctx context.Context, crds []fs.FS, use func(*Cluster) error) (err error) {
	if err := checkBinaries(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "controlplane-")
	if err != nil {
		return err
	}
	p := &program{ctx: ctx, dir: dir}
	defer func() {
		for _, cleanup := range slices.Backward(p.cleanups) {
			cleanup()
		}
		err = errors.Join(err, p.err, os.RemoveAll(dir))
	}()
	c := &Cluster{dir: dir}
	if err := c.start(p, crds); err != nil {
		return err
	}
	if err := c.startControllerManager(p); err != nil {
		return err
	}
	return use(c)
}

type program struct {
	ctx      context.Context
	dir      string
	cleanups []func()
	err      error
}

func (p *program) Context() context.Context { return p.ctx }
func (p *program) TempDir() string          { return p.dir }
func (p *program) Cleanup(cleanup func())   { p.cleanups = append(p.cleanups, cleanup) }
func (p *program) Failed() bool             { return p.err != nil }
func (p *program) Log(args ...any)          { log.Println(args...) }

func (p *program) Errorf(format string, args ...any) {
	p.err = errors.Join(p.err, fmt.Errorf(format, args...))
}

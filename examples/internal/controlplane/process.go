package controlplane

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	tailLines    = 20
	probeTimeout = 5 * time.Second
)

// watchdog kills process $1 when its standard input closes, which happens
// however the test process ends. Unlike Pdeathsig, this also works on macOS.
const watchdog = `trap '' INT HUP TERM; read -r _; kill -9 "$1"`

type process struct {
	name   string
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// startProcess runs a program until the test ends, and shows the end of its log if the test failed.
func startProcess(tb owner, path string, args ...string) (*process, error) {
	log, err := os.CreateTemp(tb.TempDir(), "log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // The child has its own descriptor.

	p := &process{name: filepath.Base(path), log: log.Name(), cmd: exec.Command(path, args...), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	guard := exec.Command("/bin/sh", "-c", watchdog, "watchdog", strconv.Itoa(p.cmd.Process.Pid))
	if _, err = guard.StdinPipe(); err == nil { // guard holds the pipe open until Wait.
		err = guard.Start()
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // The outcome is in ProcessState.
		if guard.Process != nil {
			_ = guard.Process.Kill()
			_ = guard.Wait()
		}
	}()
	tb.Cleanup(func() {
		_ = p.cmd.Process.Kill() // Its data is thrown away, so a graceful stop would gain nothing.
		<-p.exited
		if tb.Failed() {
			tb.Log(p.tail())
		}
	})
	return p, err
}

// await polls until ready returns nil, the process exits or ctx ends.
func (p *process) await(ctx context.Context, ready func(context.Context) error) error {
	for {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		err := ready(probe)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended early (%v)\n%s", p.name, p.cmd.ProcessState, p.tail())
		case <-ctx.Done():
			return fmt.Errorf("%s did not become ready: %w", p.name, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (p *process) tail() string {
	data, err := os.ReadFile(p.log)
	if err != nil {
		return fmt.Sprintf("the log of %s is unreadable: %v", p.name, err)
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return fmt.Sprintf("end of the log of %s:\n%s", p.name, strings.Join(lines[max(0, len(lines)-tailLines):], "\n"))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	pageWidth  = 99
	labelWidth = 16
	indent     = "   "

	without = "without"
	// waitLimit bounds each wait. It is generous, for a machine that is busy compiling.
	waitLimit = time.Minute
)

// A transcript collects the lines of one incident.
type transcript struct {
	title  string
	server *apiServer

	lines  []line
	failed bool
}

type line struct{ label, text string }

func (s *transcript) say(label, format string, args ...any) {
	s.lines = append(s.lines, line{label, fmt.Sprintf(format, args...)})
}

// String wraps the lines to the page, and shows a label only when it changes.
func (s *transcript) String() string {
	var page strings.Builder
	for i, l := range s.lines {
		if i > 0 && l.label == s.lines[i-1].label {
			l.label = ""
		}
		row := fmt.Sprintf("%s%-*s", indent, labelWidth-1, l.label)
		for n, word := range strings.Fields(l.text) {
			if n > 0 && len(row)+1+len(word) > pageWidth {
				page.WriteString(row + "\n")
				row = indent + strings.Repeat(" ", labelWidth+1)
			}
			row += " " + word
		}
		page.WriteString(row + "\n")
	}
	return page.String()
}

// A run is a part of an incident that depends on no other.
type run func(context.Context, *transcript) error

// runAll starts runs at once, since most of their time goes to Kubernetes' own
// backoffs, and adds their lines in order.
func (s *transcript) runAll(ctx context.Context, runs ...run) {
	parts := make([]transcript, len(runs))
	var running sync.WaitGroup
	for i, run := range runs {
		parts[i] = transcript{title: s.title, server: s.server}
		running.Go(func() {
			if err := run(ctx, &parts[i]); err != nil {
				parts[i].fail(err)
			}
		})
	}
	running.Wait()
	for _, part := range parts {
		s.lines = append(s.lines, part.lines...)
		s.failed = s.failed || part.failed
	}
}

func (s *transcript) fail(err error) {
	s.failed = true
	for reason := range strings.Lines(err.Error()) {
		s.say("FAILED", "%s", reason)
	}
}

// eventually waits until check returns nil, and else returns its last complaint.
func eventually(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	// Slowing down spares the API server during waits of several seconds.
	pace := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.3, Steps: math.MaxInt, Cap: 250 * time.Millisecond}
	var last error
	err := pace.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		return errors.Join(last, err)
	}
	return nil
}

// require returns an error with the message unless holds is true.
func require(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// background starts run. stop cancels it and waits for its result.
func background(ctx context.Context, run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-done
	})
}

// finish is deferred to add the result of a clean-up to a function's own.
func finish(err *error, cleanup func() error) { *err = errors.Join(*err, cleanup()) }

func list(names []string) string {
	if len(names) == 0 {
		return "nothing"
	}
	return strings.Join(names, ", ")
}

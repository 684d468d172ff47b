package main

import (
	"context"
	"errors"
	"fmt"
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
	// patience bounds each wait. It is generous, for a machine that is busy compiling.
	patience = time.Minute
)

// A scene collects the lines of one incident.
type scene struct {
	title  string
	server *apiServer

	text      strings.Builder
	lastLabel string
	failed    bool
}

// say adds a line, wrapped to the page. A label is shown only when it changes.
func (s *scene) say(label, format string, args ...any) {
	margin := label
	if label == s.lastLabel {
		margin = ""
	}
	s.lastLabel = label

	line := fmt.Sprintf("%s%-*s", indent, labelWidth-1, margin)
	for i, word := range strings.Fields(fmt.Sprintf(format, args...)) {
		if i > 0 && len(line)+1+len(word) > pageWidth {
			s.text.WriteString(line + "\n")
			line = indent + strings.Repeat(" ", labelWidth+1)
		}
		line += " " + word
	}
	s.text.WriteString(line + "\n")
}

func (s *scene) fail(err error) {
	s.failed = true
	for reason := range strings.Lines(err.Error()) {
		s.say("FAILED", "%s", reason)
	}
}

// eventually waits until check returns nil, and else returns its last complaint.
func eventually(ctx context.Context, check func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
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

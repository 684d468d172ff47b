package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
)

// childVariable holds the title of the incident whose faulty code a child runs.
const childVariable = "INCIDENTS_CHILD"

func executeChild(incidents []incident, title string) int {
	i := slices.IndexFunc(incidents, func(in incident) bool { return in.title == title && in.child != nil })
	if i < 0 || len(os.Args) != 2 {
		fmt.Fprintf(os.Stderr, "incidents: %s is for the program's own use; unset it\n", childVariable)
		return exitUsage
	}
	if err := incidents[i].child(context.Background(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitWrong
	}
	return 0
}

// A childResult says how a child process ended.
type childResult struct {
	// crash is the panic and its function, or empty if the process survived.
	crash   string
	printed string
}

func (f childResult) String() string {
	if f.crash == "" {
		return "the process survived, which was not expected"
	}
	return "crash: " + f.crash
}

// runChild runs the incident's faulty code in a new process of this program.
func (s *transcript) runChild(ctx context.Context, arg string) (childResult, error) {
	self, err := os.Executable()
	if err != nil {
		return childResult{}, err
	}
	cmd := exec.CommandContext(ctx, self, arg)
	cmd.Env = append(os.Environ(), childVariable+"="+s.title, "GOTRACEBACK=single")
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err = cmd.Run()

	f := childResult{printed: strings.TrimSpace(stdout.String())}
	if _, died := errors.AsType[*exec.ExitError](err); died {
		f.crash = summarizePanic(stderr.String())
	}
	if err != nil && f.crash == "" {
		return f, fmt.Errorf("the child process failed without a panic: %w: %.300s", err, stderr.String())
	}
	return f, nil
}

var (
	panicLine = regexp.MustCompile(`(?m)^panic: (?:runtime error: )?(?:invalid memory address or )?(.*?)(?: \[recovered.*)?$`)
	frameLine = regexp.MustCompile(`(?m)^(\S+)\(.*\)\n\t`)
)

// summarizePanic cuts Go's crash report down to what happened and where.
func summarizePanic(report string) string {
	message := panicLine.FindStringSubmatch(report)
	if message == nil {
		return ""
	}
	// Kubernetes recovers, logs and panics again, so the fault is below the last panic.
	site := ""
	for _, frame := range frameLine.FindAllStringSubmatch(report, -1) {
		if function := frame[1]; function == "panic" {
			site = ""
		} else if site == "" {
			site = path.Base(function)
		}
	}
	return message[1] + " in " + site
}

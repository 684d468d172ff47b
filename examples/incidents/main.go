// Command incidents replays five controller crashes from public bug reports,
// each without the library and then with it. See README.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
)

const usage = "incidents replays five controller crashes. It takes no arguments and uses no cluster of yours."

const (
	exitWrong       = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// An incident is one fault, run twice. Both runs report only what they observe.
type incident struct {
	title string
	// setting says what stands in for a cluster and a cloud.
	setting string
	// without fails only if the faulty code could not be run.
	without run
	// with fails unless it sees the right result.
	with run
	// child is the faulty code that transcript.runChild runs in a process of its own.
	child func(ctx context.Context, arg string) error
}

func main() {
	os.Exit(execute([]incident{
		nilClient(deleteBalancerLast),
		badAnnotation(recoverPanics),
		nestedSubnets(leaveToOperator),
		templateMerge(overlayWhole),
		lateCredentials(followInformer),
	}))
}

// execute returns the exit code.
func execute(incidents []incident) int {
	// The controllers, the API server and each recovered panic would all log.
	quiet := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard)))
	klog.SetLogger(quiet)
	ctrl.SetLogger(quiet)

	if title, ok := os.LookupEnv(childVariable); ok {
		return executeChild(incidents, title)
	}
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, usage)
		return exitUsage
	}

	signal.Ignore(syscall.SIGPIPE) // Or "| head" would end the program before its clean-up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err := replayAll(ctx, incidents)
	switch {
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "incidents: interrupted")
		return exitInterrupted
	case err != nil:
		fmt.Fprintln(os.Stderr, "incidents:", err)
		return exitWrong
	}
	return 0
}

// replayAll runs the incidents at once, and prints them in order.
func replayAll(ctx context.Context, incidents []incident) (err error) {
	start := time.Now()
	fmt.Print("Controller crashes from public bug reports, run without safereconcile and then with it.\n\n")

	server := &apiServer{}
	defer func() { err = errors.Join(err, server.close()) }()
	var running sync.WaitGroup
	defer running.Wait()
	finished := make([]chan *transcript, len(incidents))
	for i, incident := range incidents {
		finished[i] = make(chan *transcript, 1)
		running.Go(func() { finished[i] <- replay(ctx, incident, server) })
	}

	failed := 0
	for i, incident := range incidents {
		s := <-finished[i]
		if ctx.Err() != nil {
			return ctx.Err()
		}
		fmt.Printf("%d. %s (%s)\n%s\n", i+1, incident.title, incident.setting, s)
		if s.failed {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d went wrong", failed, len(incidents))
	}
	fmt.Printf("All %d ended well with the library, in %.0f s.\n", len(incidents), time.Since(start).Seconds())
	return nil
}

func replay(ctx context.Context, incident incident, server *apiServer) *transcript {
	s := &transcript{title: incident.title, server: server}
	s.runAll(ctx, incident.without, incident.with)
	return s
}

package crashtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/text"
)

const (
	maxWrites = 200
	noStage   = -1
)

// A Controller runs the code under test until ctx ends, and returns once that has
// stopped. It is called for each run and again after each crash, never twice at once
// unless you add [WithParallel], and must build all its clients and caches anew from cfg.
//
// The scenario's objects are in namespace. The controller may watch only that, or all.
type Controller func(ctx context.Context, cfg *rest.Config, namespace string) error

// Sweep runs the scenario twice without faults and then once for each fault, and fails
// the test at the first run that comes to a different state. With Ginkgo, pass GinkgoTB().
//
// cfg needs an administrator's rights. No other copy of the controller may be running
// against that server. The scenario may take at most 200 writes.
func Sweep(t testing.TB, cfg *rest.Config, controller Controller, scenario []Stage, opts ...Option) {
	t.Helper()
	s := &sweep{t: t, controller: controller, stages: scenario, present: map[schema.GroupVersionResource]bool{},
		settings: settings{scheme: scheme.Scheme, quiet: time.Second, timeout: 30 * time.Second, parallel: 1}}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&s.settings)
		}
	}
	if err := s.sweep(cfg); err != nil {
		t.Errorf("crashtest: %v", err)
	}
}

type sweep struct {
	settings
	*server
	t          testing.TB
	controller Controller
	stages     []Stage

	// The runs without faults teach the rest.
	expected []*expectation
	pristine []fact                               // The outside state before the first.
	present  map[schema.GroupVersionResource]bool // The kinds that turn up in the namespace.
}

func (s *sweep) validate(cfg *rest.Config) error {
	switch invalid := slices.IndexFunc(s.stages, Stage.invalid); {
	case cfg == nil || s.controller == nil || len(s.stages) == 0:
		return errors.New("cfg, controller and scenario are all required")
	case invalid >= 0:
		return fmt.Errorf("stage %d is empty, or was given a nil object or function", invalid+1)
	case slices.ContainsFunc(s.outside, func(o outside) bool { return o.snapshot == nil || o.reset == nil }):
		return errors.New("WithOutside needs both a snapshot and a reset function")
	case s.scheme == nil || slices.ContainsFunc(s.checks, nilness.IsNil):
		return errors.New("WithScheme or WithCheck was given nil")
	case s.quiet <= 0 || s.timeout <= 0:
		return errors.New("WithQuiet and WithTimeout need a positive duration")
	case s.parallel < 1 || s.parallel > 1 && len(s.outside) > 0:
		return errors.New("WithParallel needs a positive number, and cannot stand beside WithOutside, whose state the runs would share")
	}
	return nil
}

func (s *sweep) sweep(cfg *rest.Config) (err error) {
	s.t.Helper()
	if err := s.validate(cfg); err != nil {
		return err
	}
	if s.server, err = connect(cfg, s.remote); err != nil {
		return err
	}
	var clean [2]*run
	for i := range clean {
		if clean[i], err = s.sample(noStage); err != nil {
			return fmt.Errorf("without any fault, %w\n%s", err, clean[i].numberedStory())
		}
	}
	faults := slices.DeleteFunc(plan(clean[0], clean[1]), func(f fault) bool { return s.replay != "" && s.replay != f.String() })
	if clean[1].planned == 0 {
		return fmt.Errorf("the controller changed nothing through the config it was given; it must watch the namespace "+
			"it is given, or all, and if it needs over %v to begin, use WithQuiet\n%s", s.quiet, clean[1].numberedStory())
	} else if len(faults) == 0 && s.replay != "" {
		return fmt.Errorf("WithReplay names %q, which is not a fault of these writes:\n%s", s.replay, clean[1].numberedStory())
	}
	s.t.Logf("crashtest: %d writes without faults; left out of the comparison: %s", clean[1].planned, s.leftOut())
	tried, arose := 0, 0
	for together := range slices.Chunk(faults, s.parallel) {
		for _, r := range s.try(noStage, together...) {
			verdict := "did not arise"
			if struck, err := s.judge(r); err != nil {
				return err
			} else if struck {
				arose, verdict = arose+1, "ok"
			}
			tried++
			s.t.Logf("crashtest: run %d of %d, %v: %s (%v)", tried, len(faults), r.fault, verdict, r.took)
		}
	}
	if arose == 0 {
		return errors.New("no fault arose, so nothing was tested")
	}
	s.t.Logf("crashtest: passed; %d of %d faults arose", arose, len(faults))
	return nil
}

// sample makes a run without faults, and adds its states to those expected.
func (s *sweep) sample(slow int) (*run, error) {
	r := s.try(slow, fault{})[0]
	for i := 0; r.err == nil && i < len(r.outcomes); i++ {
		if i == len(s.expected) {
			s.expected = append(s.expected, &expectation{ignored: s.ignored})
		}
		s.expected[i].add(r.outcomes[i].state)
	}
	return r, r.err
}

// judge reports whether a run's fault arose, or why the run has failed.
func (s *sweep) judge(r *run) (struck bool, err error) {
	s.t.Helper()
	f, err := r.fault, r.err
	if err == nil {
		return r.struck.Load(), nil
	}
	advice := ""
	if m := (*mismatch)(nil); errors.As(err, &m) {
		// Two runs can agree by chance, or both be cut short by a busy machine or a later requeue.
		s.t.Logf("crashtest: %v: the state differs; checking with as long a run without faults", f)
		if _, err := s.sample(int(r.stage.Load())); err == nil && len(m.paths()) == 0 {
			s.t.Logf("crashtest: it differs without faults too, so the stage may need Until; now left out: %s", s.leftOut())
			return s.judge(s.try(noStage, f)[0])
		}
		advice = "If that is harmless, use WithIgnore; if the controller mends it later, WithTimeout;\n" +
			"if the run without faults had not finished the stage, Stage.Until.\n"
	}
	if !r.struck.Load() {
		advice += "This came before the fault, so the controller does not always behave alike without one.\n"
	}
	return false, fmt.Errorf("%v\n%sResult: %s\n%sTo run this alone, add crashtest.WithReplay(%q)",
		f, r.numberedStory(), strings.TrimSpace(err.Error()), advice, f)
}

// leftOut lists what differs among the runs without faults.
func (s *sweep) leftOut() string {
	var paths []string
	for _, e := range s.expected {
		paths = slices.AppendSeq(paths, maps.Keys(e.erratic))
		for _, f := range e.facts {
			if f.value == "*" && !strings.HasSuffix(f.path, ".uid") || strings.HasSuffix(f.path, "*") {
				paths = append(paths, f.path)
			}
		}
	}
	slices.Sort(paths)
	return text.OneLine(strings.Join(append(slices.Compact(paths), "times and UIDs"), ", "), 1000)
}

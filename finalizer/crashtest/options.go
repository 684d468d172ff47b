package crashtest

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// An Option changes how [Sweep] and [Vary] run or what they compare. The zero Option does nothing.
type Option struct {
	apply func(*settings)
}

type check = func(ctx context.Context, namespace string) error

type settings struct {
	scheme           *runtime.Scheme
	outside          []outside
	checks           []check
	ignored, skipped patterns
	quiet, timeout   time.Duration
	patience         time.Duration // How long a controller may be idle in a wrong state.
	// restartPatience replaces patience after the fault restart. It is short because such a failure
	// is reported only once a baseline run has waited for the whole patience.
	restartPatience time.Duration
	replay          string
	remote          bool
	setup           []Stage
	values          map[string][]any
	maxEdits, seed  int
	parallel        int
}

type outside struct {
	snapshot func() any
	reset    func()
}

// WithScheme gives the scheme that knows the scenario's Go types. The default is
// client-go's scheme.Scheme, to which a kubebuilder suite adds its own.
func WithScheme(scheme *runtime.Scheme) Option {
	return Option{func(s *settings) { s.scheme = scheme }}
}

// WithOutside adds state outside Kubernetes, such as a fake cloud, to the comparison.
// reset is called before each run, and must restore the initial state.
// Do not reset a counter of IDs, though, so that the IDs differ between runs and are left out.
//
// snapshot is called while the controller runs, so it must lock and copy. Its result
// is compared as JSON: only exported fields count. Leave out counts of calls, since a
// correct controller repeats calls after a fault.
func WithOutside[V any](snapshot func() V, reset func()) Option {
	o := outside{reset: reset}
	if snapshot != nil {
		o.snapshot = func() any { return snapshot() }
	}
	return Option{func(s *settings) { s.outside = append(s.outside, o) }}
}

// WithCheck adds a rule of your own, such as "the cloud is empty", that must
// hold at the end of every run. Some runs delete objects before they are provisioned,
// so to require that something was done, use [Stage.Until].
func WithCheck(check func(ctx context.Context, namespace string) error) Option {
	return Option{func(s *settings) { s.checks = append(s.checks, check) }}
}

// WithIgnore leaves fields or whole objects out of the comparison. Give a path as a
// failure prints it, or one or more whole segments of it. A * stands for any text:
//
//	crashtest.WithIgnore("status.retries", "secrets/*.data.token", "jobs")
//
// The number of creates has the path "creates", followed by the resource: "creates.pods".
func WithIgnore(paths ...string) Option {
	return Option{func(s *settings) { s.ignored.add(`(^|[./])`, paths, `($|[./ =])`) }}
}

// WithSkip leaves out the faults or edits that a known failure names, so that the test can pass
// until the bug is fixed. The path of a field stands for all edits of that field, and * for any text:
//
//	crashtest.WithSkip("stage 1: refuse create secrets/b", "* break the watch of pods")
//	crashtest.WithSkip("spec.paused", "spec.replicas: set to 0")
func WithSkip(names ...string) Option {
	return Option{func(s *settings) { s.skipped.add(`^`, names, `($|[.:])`) }}
}

// excludes reports whether WithReplay or WithSkip leaves out the fault or edit with this name.
func (s *settings) excludes(name string) bool {
	return s.replay != "" && s.replay != name || s.skipped.match(name)
}

// patterns are texts in which * stands for anything.
type patterns []*regexp.Regexp

func (p *patterns) add(before string, texts []string, after string) {
	for _, text := range texts {
		quoted := regexp.QuoteMeta(strings.ToValidUTF8(strings.Trim(text, ". "), "?"))
		*p = append(*p, regexp.MustCompile(before+strings.ReplaceAll(quoted, `\*`, ".*")+after))
	}
}

func (p patterns) match(text string) bool {
	return slices.ContainsFunc(p, func(r *regexp.Regexp) bool { return r.MatchString(text) })
}

// WithQuiet sets how long nothing must change before a stage without faults counts
// as finished. The default is one second, and the waits after a fault are fractions
// of it. If the controller pauses for longer in its work, raise it or use [Stage.Until].
func WithQuiet(d time.Duration) Option {
	return Option{func(s *settings) { s.quiet = d }}
}

// WithTimeout sets all of these limits to d. Raise them if the controller recovers only by a later requeue.
//
//	The controller                                                   Default
//	starts, finishes a stage, or stops                               30 seconds
//	is idle in a wrong state                                         11 seconds
//	is idle in a wrong state, after a restart with nothing to do     3 seconds
func WithTimeout(d time.Duration) Option {
	return Option{func(s *settings) { s.timeout, s.patience, s.restartPatience = d, d, d }}
}

// WithParallel makes n runs at once, which is faster since a run mostly waits. Use it
// only if runs cannot affect each other: the controller must keep to the namespace it is given, and
// use no fixed port, cluster-scoped object or fake cloud. Your checks and stages are
// then called from several goroutines, and must return their errors.
func WithParallel(n int) Option {
	return Option{func(s *settings) { s.parallel = n }}
}

// WithReplay tries only the fault or edit that a failure names. The empty string tries them all.
func WithReplay(fault string) Option {
	return Option{func(s *settings) { s.replay = strings.TrimSpace(fault) }}
}

// WithSetup gives [Vary] stages to play before it creates the sample, such as the creation of a Secret that it refers to.
func WithSetup(stages ...Stage) Option {
	return Option{func(s *settings) { s.setup = append(s.setup, stages...) }}
}

// WithValues gives [Vary] the values to try for a field, in place of those that it would derive. The field
// need not be in a schema. A path through a list means its first item. Values are written as JSON.
//
//	crashtest.WithValues("spec.secretRef.name", "other-secret")
//	crashtest.WithValues("spec.ports.port", 443, 8443)
func WithValues(path string, values ...any) Option {
	return Option{func(s *settings) { s.values[path] = append(s.values[path], values...) }}
}

// WithMaxEdits makes [Vary] try at most n edits. If there are more, seed picks them, and those from
// [WithValues] come first. The default is 100 edits and seed 0.
func WithMaxEdits(n, seed int) Option {
	return Option{func(s *settings) { s.maxEdits, s.seed = n, seed }}
}

// WithRemoteServer allows a server whose address is not localhost or a loopback IP.
// Use it only for a cluster that you can throw away.
func WithRemoteServer() Option {
	return Option{func(s *settings) { s.remote = true }}
}

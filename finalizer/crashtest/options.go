package crashtest

import (
	"context"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// An Option changes how [Sweep] runs or what it compares. The zero Option does nothing.
type Option struct {
	apply func(*settings)
}

type check = func(ctx context.Context, namespace string) error

type settings struct {
	scheme         *runtime.Scheme
	outside        []outside
	checks         []check
	ignored        []*regexp.Regexp
	quiet, timeout time.Duration
	replay         string
	remote         bool
	parallel       int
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

// WithOutside adds state outside Kubernetes, such as a fake cloud, to what runs are
// compared by. reset is called before each run, and must put it back as it was at first.
// Let a counter of IDs run on, though, so that the IDs differ between runs and are left out.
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

// WithCheck adds a rule of your own, such as "the cloud is empty", that must come to
// hold at the end of every run. Some runs delete objects before they are provisioned,
// so to require that something was done, use [Stage.Until].
func WithCheck(check func(ctx context.Context, namespace string) error) Option {
	return Option{func(s *settings) { s.checks = append(s.checks, check) }}
}

// WithIgnore leaves fields or whole objects out of the comparison. Write any whole
// segments of a path as a failure prints it, with * for any text:
//
//	crashtest.WithIgnore("status.retries", "secrets/*.data.token", "jobs")
func WithIgnore(paths ...string) Option {
	return Option{func(s *settings) {
		for _, path := range paths {
			quoted := regexp.QuoteMeta(strings.ToValidUTF8(strings.Trim(path, ". "), "?"))
			s.ignored = append(s.ignored, regexp.MustCompile(`(^|[./])`+strings.ReplaceAll(quoted, `\*`, ".*")+`($|[./ ])`))
		}
	}}
}

// WithQuiet sets how long nothing must change before a stage without faults counts
// as finished. The default is one second, and the pauses after a fault are fractions
// of it. If the controller rests for longer in its work, raise it or use [Stage.Until].
func WithQuiet(d time.Duration) Option {
	return Option{func(s *settings) { s.quiet = d }}
}

// WithTimeout sets how long the controller may take to start, to finish a stage and
// to stop. The default is 30 seconds. Raise it if the controller recovers from an
// error only by a later requeue.
func WithTimeout(d time.Duration) Option {
	return Option{func(s *settings) { s.timeout = d }}
}

// WithParallel makes n runs at once, which is faster since a run mostly waits. Use it
// only if runs cannot meet: the controller must keep to the namespace it is given, and
// use no fixed port, cluster-scoped object or fake cloud. Your checks and stages are
// then called from several goroutines, and must return their errors.
func WithParallel(n int) Option {
	return Option{func(s *settings) { s.parallel = n }}
}

// WithReplay tries only the fault that a failure names. The empty string tries them all.
func WithReplay(fault string) Option {
	return Option{func(s *settings) { s.replay = strings.TrimSpace(fault) }}
}

// WithRemoteServer allows a server whose address is not localhost or a loopback IP.
// Use it only for a cluster that you can throw away.
func WithRemoteServer() Option {
	return Option{func(s *settings) { s.remote = true }}
}

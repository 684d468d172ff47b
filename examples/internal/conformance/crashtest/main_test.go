package crashtest

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/app"
	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

var long = flag.Bool("long", false, "also run the sweeps that take minutes")

// These shorten the wait for a failure.
var (
	short  = crashtest.WithTimeout(5 * time.Second)
	slower = crashtest.WithTimeout(10 * time.Second)
)

// unlessLong returns an option that saves time. With -long it returns none, so that the defaults are tested.
func unlessLong(option crashtest.Option) crashtest.Option {
	if *long {
		return crashtest.Option{}
	}
	return option
}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if len(os.Args) == 4 && os.Args[1] == asController {
		log.Fatal(runAsController(os.Args[2], os.Args[3]))
	}
	os.Exit(m.Run())
}

// TestWithoutControllerManager uses a server like envtest's.
func TestWithoutControllerManager(t *testing.T) {
	t.Parallel()
	cfg := controlplane.StartAPIServer(t, widget.CRDs, app.CRDs).Config()
	before := inventory(t, cfg)
	together(t, map[string]func(*testing.T){
		"planted":   func(t *testing.T) { testPlantedBugs(t, cfg) },
		"correct":   func(t *testing.T) { testCorrect(t, cfg) },
		"vary":      func(t *testing.T) { testVary(t, cfg) },
		"shapes":    func(t *testing.T) { testShapes(t, cfg) },
		"mistakes":  func(t *testing.T) { testMistakes(t, cfg) },
		"timing":    func(t *testing.T) { testTiming(t, cfg) },
		"doc":       func(t *testing.T) { testDoc(t, cfg) },
		"options":   func(t *testing.T) { testOptions(t, cfg) },
		"trust":     func(t *testing.T) { testTrust(t, cfg) },
		"calls":     func(t *testing.T) { testCalls(t, cfg) },
		"binary":    func(t *testing.T) { testBinary(t, cfg) },
		"collector": func(t *testing.T) { testStandInCollector(t, cfg) },
	})
	checkNothingIsLeft(t, cfg, before)
}

func checkNothingIsLeft(t *testing.T, cfg *rest.Config, before map[string]bool) {
	for name := range inventory(t, cfg) {
		if !before[name] {
			t.Errorf("%s was left behind", name)
		}
	}
}

// inventory names every object on the server.
func inventory(t *testing.T, cfg *rest.Config) map[string]bool {
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(cfg).ServerPreferredResources()
	expect.NoError(t, err)
	kinds, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists))
	expect.NoError(t, err)
	names := map[string]bool{}
	for kind := range kinds {
		list, err := metadata.NewForConfigOrDie(cfg).Resource(kind).List(t.Context(), metav1.ListOptions{})
		expect.NoError(t, err)
		for _, obj := range list.Items {
			// The server fills kube-system in its own time, and may send an Event about a Service that is already gone.
			byServer := kind.Resource == "events" && slices.ContainsFunc(obj.ManagedFields, func(f metav1.ManagedFieldsEntry) bool { return f.Manager == "kube-apiserver" })
			if obj.Namespace != metav1.NamespaceSystem && !byServer {
				names[path.Join(kind.Resource, obj.Namespace, obj.Name)] = true
			}
		}
	}
	return names
}

// together runs subtests at once, however few cores there are, since they mostly wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}

// skipAsPrinted returns the option that a failure suggests.
func skipAsPrinted(t *testing.T, failure string) crashtest.Option {
	var names []string
	for _, line := range regexp.MustCompile(`(?m)^\t(".*"),`).FindAllStringSubmatch(failure, -1) {
		name, err := strconv.Unquote(line[1])
		expect.NoError(t, err)
		names = append(names, name)
	}
	return crashtest.WithSkip(names...)
}

// subject is all that a sweep needs but a server.
type subject struct {
	run      crashtest.Controller
	scenario []crashtest.Stage
	options  []crashtest.Option
}

func (s subject) sweep(t testing.TB, cfg *rest.Config, more ...crashtest.Option) {
	t.Helper()
	crashtest.Sweep(t, cfg, s.run, s.scenario, append(more, s.options...)...)
}

// mustFail returns the failure of a sweep, which must match each pattern.
func (s subject) mustFail(t *testing.T, cfg *rest.Config, patterns []string, more ...crashtest.Option) string {
	t.Helper()
	spy := &recorder{TB: t}
	s.sweep(spy, cfg, more...)
	t.Log(spy.failure)
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(spy.failure) {
			t.Errorf("the failure does not match %q", pattern)
		}
	}
	return spy.failure
}

// recorder keeps a sweep's failure from failing the test.
type recorder struct {
	testing.TB
	failure string
	log     []string
}

func (r *recorder) Errorf(format string, args ...any) { r.failure += fmt.Sprintf(format, args...) }

func (r *recorder) Logf(format string, args ...any) {
	r.log = append(r.log, fmt.Sprintf(format, args...))
	r.TB.Logf(format, args...)
}

//go:build unix

package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/faults"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
	"github.com/safereconcile/safereconcile/lazyinit"
)

// The test binary is the program when variantVariable is set: the real one, or
// its runner on other incidents.
const (
	variantVariable = "INCIDENTS_TEST_VARIANT"
	markerVariable  = "INCIDENTS_TEST_MARKER"
)

func TestMain(m *testing.M) {
	switch os.Getenv(variantVariable) {
	case "real":
		main()
	case "sabotaged":
		os.Exit(execute(sabotaged()))
	case "surviving":
		os.Exit(execute([]incident{withChild(func(context.Context, string) error { return nil })}))
	case "broken":
		os.Exit(execute([]incident{withChild(func(context.Context, string) error { return errors.New("no such cloud") })}))
	case "hanging":
		os.Exit(execute([]incident{nestedSubnets(leaveToOperator), withChild(hang)}))
	}
	m.Run()
}

func withChild(child func(context.Context, string) error) incident {
	in := lateCredentials(followInformer)
	in.child = child
	return in
}

func hang(context.Context, string) error {
	if err := os.WriteFile(os.Getenv(markerVariable), nil, 0o600); err != nil {
		return err
	}
	<-time.After(5 * time.Minute)
	return nil
}

// sabotaged replaces each protection with a plausible mistake.
func sabotaged() []incident {
	ignoreCertificates := func(b *provider.Balancers) cloudprovider.Interface {
		b.ParseCertificates = func(string) ([]*hcloud.Certificate, error) { return nil, nil }
		return recoverPanics(b)
	}
	trustLister := func(secrets coreinformers.SecretInformer) lazyinit.Source {
		return lazyinit.FromFunc(func(context.Context) (map[string][]byte, error) {
			secret, err := secrets.Lister().Secrets(metav1.NamespaceDefault).Get(secretName)
			if err != nil {
				return nil, lazyinit.ErrNoCredentials
			}
			return secret.Data, nil
		}, time.Second)
	}
	incidents := []incident{
		nilClient(faults.DeleteBalancerFirst),
		badAnnotation(ignoreCertificates),
		nestedSubnets(tearDownByHand),
		templateMerge(overlayWithMergo),
		lateCredentials(trustLister),
	}
	for i := range incidents {
		incidents[i].without = func(context.Context, *transcript) error { return nil }
	}
	return incidents
}

// A program runs in a process group and a temporary directory of its own.
type program struct {
	*exec.Cmd
	t              *testing.T
	tmp, marker    string
	stdout, stderr strings.Builder
}

func newProgram(t *testing.T, variant string, args ...string) *program {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	p := &program{Cmd: exec.CommandContext(ctx, os.Args[0], args...), t: t, tmp: t.TempDir(), marker: filepath.Join(t.TempDir(), "marker")}
	p.Env = append(os.Environ(), variantVariable+"="+variant, markerVariable+"="+p.marker, "TMPDIR="+p.tmp)
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return p
}

func start(t *testing.T, variant string, args ...string) *program {
	p := newProgram(t, variant, args...)
	expect.NoError(t, p.Start())
	return p
}

// wait checks how the program ends, and that it leaves nothing behind.
func (p *program) wait(code int, stderr string) {
	p.t.Helper()
	_ = p.Wait() // The exit code is checked below.
	p.t.Logf("output:\n%s", &p.stdout)
	if got := p.ProcessState.ExitCode(); got != code || p.stderr.String() != stderr {
		p.t.Errorf("exit code %d and stderr %q, want %d and %q", got, &p.stderr, code, stderr)
	}
	if left, err := os.ReadDir(p.tmp); err != nil || len(left) > 0 {
		p.t.Errorf("the temporary directory holds %v (%v)", left, err)
	}
	if syscall.Kill(-p.Process.Pid, syscall.SIGKILL) == nil {
		p.t.Error("a child process was left running")
	}
}

// wantOutput looks for each pattern after the one before, with lines unwrapped.
func (p *program) wantOutput(patterns ...string) {
	p.t.Helper()
	rest := strings.Join(strings.Fields(p.stdout.String()), " ")
	for _, pattern := range patterns {
		at := regexp.MustCompile(pattern).FindStringIndex(rest)
		if at == nil {
			p.t.Errorf("missing or out of order: %s", pattern)
			continue
		}
		rest = rest[at[1]:]
	}
}

func TestEveryIncidentEndsWell(t *testing.T) {
	p := start(t, "real")
	p.wait(0, "")
	p.wantOutput(
		`1\. A nil client on the delete path \(fake clientset`,
		`without crash: nil pointer dereference in provider\.\(\*Tagger\)\.Set left in the cloud: floating-ip with`,
		`safe .*panic in EnsureLoadBalancerDeleted for default/web.* at provider\.\(\*Tagger\)\.Set \(tagger\.go:\d+\)`,
		`with lazyinit .*the deletion completes; left in the cloud: nothing`,

		`2\. One annotation crash-loops the controller \(fake clientset`,
		`3 of 3 starts fail crash: nil pointer dereference in hcloud\.\w+`,
		`with safe 9 of 9 other Services get an address`,
		`Warning Event, and a retry after a backoff of \d+ s`,
		`it gets 198\.18\.0\.\d+ with no restart`,

		`3\. Nine nested subnets are deleted at once \(real API server`,
		`without crash: nil pointer dereference in \w+\.readSpecCIDR`,
		`root, zone-a, zone-b, zone-c find their parent already gone`,
		`with finalizer 9 of 9 ranges go back.*: rack-\w+, ((rack|zone)-\w+, ){6}zone-\w, root, lab`,
		`holds back only rack-a2, zone-a, root, lab; the other 6 drain, and these 4 follow`,

		`4\. A template merge`,
		`without mergo lays 500M over 1Gi: sizeLimit 1Gi, requests\.storage 500M an override is lost`,
		`with merge .*sizeLimit 500M, requests\.storage 500M`,
		`with finalizer cleanup removes the 500M volume while its CRD is being deleted`,

		`5\. A client is used before its credentials are read \(fake clientset`,
		`secret "cloud" not found crash: nil pointer dereference in openstack\.\w+`,
		`get: not synced yet`, `get: credentials missing`, `get: build failed: .*POST http://127\.0\.0\.1:\d+/v3/auth/tokens.* 401`, `"available"`,
		`All 5 ended well`,
	)
	lines := strings.Split(p.stdout.String(), "\n")
	if len(lines) > 45 {
		t.Errorf("%d lines do not fit a screen", len(lines))
	}
	for _, line := range lines {
		if len(line) >= 100 {
			t.Errorf("%d columns: %s", len(line), line)
		}
	}
}

func TestEachProtectedRunCanFail(t *testing.T) {
	p := start(t, "sabotaged")
	p.wait(exitWrong, "incidents: 5 of 5 went wrong\n")
	p.wantOutput(
		`FAILED the load balancer went first, so this would leak: floating-ip`,
		`FAILED the Service with the bad annotation got the address`,
		`FAILED root, zone-a, zone-b, zone-c outlived their parents only 5 of 9 ranges went back`,
		`rack-a2, zone-a, root, lab should stay`,
		`FAILED the merge gave sizeLimit 1Gi`,
		`FAILED before the sync, callers should be told "lazyinit: not synced yet", but get: .*credentials missing`,
	)
	if claim := regexp.MustCompile(`(?m)^ +with |ended well`).FindString(p.stdout.String()); claim != "" {
		t.Errorf("the output claims a success: %q", claim)
	}
}

func TestAChildThatDoesNotPanicIsNoCrash(t *testing.T) {
	p := start(t, "surviving")
	p.wait(0, "")
	p.wantOutput(`without the process survived, which was not expected`)

	p = start(t, "broken")
	p.wait(exitWrong, "incidents: 1 of 1 went wrong\n")
	p.wantOutput(`FAILED .*failed without a panic: exit status 1: no such cloud`)
}

func TestAnInterruptLeavesNothingBehind(t *testing.T) {
	// A terminal signals the whole process group, and kill only the parent.
	for name, target := range map[string]int{"Ctrl-C": -1, "kill -INT": 1} {
		t.Run(name, func(t *testing.T) {
			p := start(t, "hanging")
			expect.Eventually(t, func() error {
				_, childErr := os.Stat(p.marker)
				files, err := os.ReadDir(p.tmp)
				return errors.Join(childErr, err, expect.That(len(files) > 0, "the API server has no files yet"))
			})
			expect.NoError(t, syscall.Kill(target*p.Process.Pid, syscall.SIGINT))
			p.wait(exitInterrupted, "incidents: interrupted\n")
			if strings.Contains(p.stdout.String(), "FAILED") {
				t.Error("the interruption is shown as a failed incident")
			}
		})
	}
}

func TestAClosedPipeDoesNotCutTheCleanUpShort(t *testing.T) {
	reader, writer, err := os.Pipe()
	expect.NoError(t, err)
	p := newProgram(t, "surviving")
	p.Stdout = writer
	expect.NoError(t, errors.Join(reader.Close(), p.Start(), writer.Close()))
	p.wait(0, "")
}

func TestArgumentsAreRefused(t *testing.T) {
	start(t, "real", "-kubeconfig", "mine").wait(exitUsage, usage+"\n")
}

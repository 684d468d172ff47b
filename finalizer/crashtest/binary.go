package crashtest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
)

// Kubeconfig stands for the path of the kubeconfig file in the arguments of [Binary].
const Kubeconfig = "crashtest-kubeconfig"

const kubeconfigFormat = `{"apiVersion": "v1", "kind": "Config", "current-context": "crashtest",
"clusters": [{"name": "crashtest", "cluster": {"server": %q}}], "users": [{"name": "crashtest", "user": {}}],
"contexts": [{"name": "crashtest", "context": {"cluster": "crashtest", "user": "crashtest", "namespace": %q}}]}`

// Binary returns a Controller that runs the program at path, and kills it for a crash.
//
// The program gets a kubeconfig that leads to a proxy on loopback, in $KUBECONFIG and in a $HOME of its own.
// [Kubeconfig] and [Namespace] are replaced in args. If the program exits by itself, the
// failure shows the end of its output. Turn off its client's rate limit, if it has a flag for that.
//
//	crashtest.Binary("bin/manager", "--kubeconfig", crashtest.Kubeconfig, "--metrics-bind-address=0")
func Binary(path string, args ...string) Controller {
	return func(ctx context.Context, cfg *rest.Config, namespace string) error {
		server, _, _ := rest.DefaultServerUrlFor(cfg) // The sweep has checked the address.
		transport, err := rest.TransportFor(cfg)
		if err != nil {
			return err
		}
		// The proxy has an administrator's rights, so it serves only those who have read the kubeconfig.
		secret := "/" + string(uuid.NewUUID())
		proxy := httptest.NewServer(http.StripPrefix(secret, &httputil.ReverseProxy{
			Transport: transport,
			ErrorLog:  log.New(io.Discard, "", 0),
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(server) },
		}))
		defer proxy.Close()

		home, err := os.MkdirTemp("", "crashtest")
		if err != nil {
			return err
		}
		defer os.RemoveAll(home) //nolint:errcheck // Its kubeconfig is of no use once the proxy has closed.
		file := filepath.Join(home, ".kube", "config")
		if err := cmp.Or(os.Mkdir(filepath.Dir(file), 0o700), os.WriteFile(file, fmt.Appendf(nil, kubeconfigFormat, proxy.URL+secret, namespace), 0o600)); err != nil {
			return err
		}

		command := exec.CommandContext(ctx, path)
		for _, arg := range args {
			command.Args = append(command.Args, strings.NewReplacer(Kubeconfig, file, Namespace, namespace).Replace(arg))
		}
		// A program that ignores $KUBECONFIG must not find the user's own cluster, or the one that the test runs in.
		command.Env = append(os.Environ(), "KUBECONFIG="+file, "HOME="+home, "KUBERNETES_SERVICE_HOST=")
		output, err := command.CombinedOutput()
		return fmt.Errorf("%s has ended (%v):\n%s", path, err, output[max(0, len(output)-4000):])
	}
}

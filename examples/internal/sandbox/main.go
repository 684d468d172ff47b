// Command sandbox starts a local API server and the stand-in clouds, and prints
// the commands that try each example on them. Ctrl-C stops it and deletes its data.
//
//	go -C examples run ./internal/sandbox
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/safereconcile/safereconcile/examples/internal/cloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/keystonestub"
)

const header = `The sandbox is running. Ctrl-C stops it and deletes its data. In two other terminals, from the repository's root:

  export KUBECONFIG=%s

Then run an example's first command in one terminal, and its other commands in the other.

ipam:
  go -C examples run ./ipam -kubeconfig $KUBECONFIG
  kubectl apply -f examples/ipam/samples/tree.yaml
  kubectl get subnets
`

const onlyIPAM = `
This API server serves only custom resources, and has no Events and no garbage collector.
For the other examples, set KUBEBUILDER_ASSETS as docs/contributing.md says, and start the sandbox again.
`

const otherExamples = `
provider:
  go -C examples run ./provider -kubeconfig $KUBECONFIG
  kubectl create configmap cloud-ca --from-file=%[1]s/ca.crt
  kubectl apply -f %[1]s/bucket.yaml
  kubectl get buckets,deployments

templates:
  go -C examples run ./templates -kubeconfig $KUBECONFIG
  kubectl apply -f examples/templates/sample.yaml
  kubectl get databases,statefulsets

credentials:
  go -C examples run ./credentials -kubeconfig $KUBECONFIG
  kubectl apply -f examples/credentials/sample.yaml
  kubectl create secret generic openstack --from-env-file=%[1]s/openstack.env
  kubectl describe pvc sample

loadbalancer:
  HCLOUD_TOKEN=stand-in go -C examples run ./loadbalancer -kubeconfig $KUBECONFIG -endpoint %[2]s -faults
  kubectl create service loadbalancer web --tcp=443:8443
  kubectl annotate service web loadbalancer.example.com/certificates=my-cert
  kubectl describe service web
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx, os.Stdout); err != nil && ctx.Err() == nil {
		log.Fatal("sandbox: ", err)
	}
}

// run reads the examples' manifests from the working directory.
func run(ctx context.Context, out io.Writer) error {
	if _, err := os.Stat("ipam/crds"); err != nil {
		return fmt.Errorf("%w: start the sandbox in the folder examples", err)
	}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return serveIPAM(ctx, out)
	}
	crds := []fs.FS{os.DirFS("ipam/crds"), os.DirFS("provider/config/crd"), os.DirFS("templates/crds")}
	return controlplane.Run(ctx, crds, func(cluster *controlplane.Cluster) error {
		return serveClouds(ctx, out, cluster.Kubeconfig())
	})
}

// serveIPAM needs nothing but Go.
func serveIPAM(ctx context.Context, out io.Writer) (err error) {
	server, err := embedded.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	if err := crd.Install(ctx, server.Config(), os.DirFS("ipam/crds")); err != nil {
		return err
	}
	return printAndWait(ctx, out, fmt.Sprintf(header, server.Kubeconfig())+onlyIPAM)
}

func serveClouds(ctx context.Context, out io.Writer, kubeconfig string) error {
	const password = "demo-password" // As in the provider's sample.
	storage, openstack, hcloud := cloudstub.Start(time.Minute), keystonestub.Start(password), httptest.NewServer(hcloudstub.New())
	defer storage.Close()
	defer openstack.Close()
	defer hcloud.Close()
	storage.SetPassword("demo", password)
	openstack.AddVolume("sample")

	sample, err := os.ReadFile("provider/config/samples/bucket.yaml")
	if err != nil {
		return err
	}
	var openstackEnv strings.Builder
	for key, value := range openstack.SecretData(password) {
		fmt.Fprintf(&openstackEnv, "%s=%s\n", key, value)
	}
	dir := filepath.Dir(kubeconfig) // The control plane deletes it.
	for name, content := range map[string]string{
		"ca.crt":        string(storage.CA()),
		"bucket.yaml":   strings.ReplaceAll(string(sample), "https://cloud.example.com", storage.URL),
		"openstack.env": openstackEnv.String(),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return printAndWait(ctx, out, fmt.Sprintf(header, kubeconfig)+fmt.Sprintf(otherExamples, dir, hcloud.URL))
}

func printAndWait(ctx context.Context, out io.Writer, instructions string) error {
	if _, err := io.WriteString(out, instructions); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

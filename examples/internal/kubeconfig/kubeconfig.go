// Package kubeconfig loads the one cluster that a launcher was told to use.
package kubeconfig

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Load reads the file given to -kubeconfig. Unlike clientcmd's usual helpers it
// never falls back to $KUBECONFIG, ~/.kube/config or the surrounding cluster.
func Load(path string) (*rest.Config, error) {
	if path == "" {
		return nil, errors.New("name a cluster with -kubeconfig FILE")
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, fmt.Errorf("-kubeconfig: %w", err)
	}
	cfg, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("-kubeconfig %s: %w", path, err)
	}
	cfg.QPS = -1 // The server's priority and fairness does the limiting.
	return cfg, nil
}

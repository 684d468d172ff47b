package ctrlsource

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// SourceFunc returns the source for the Secret or ConfigMap of a given name.
type SourceFunc = func(types.NamespacedName) lazyinit.Source

// Secrets returns a function whose sources watch one Secret by name, as
// [secretsource.Watch] does, with the manager's configuration.
//
// It needs the verbs list and watch, and puts no Secret
// in the manager's cache. Call it once for a pool, so that connections share watches.
func Secrets(mgr manager.Manager) SourceFunc {
	return withCoreClient(mgr, func(core *corev1client.CoreV1Client, name types.NamespacedName) lazyinit.Source {
		return secretsource.Watch(core.Secrets, name.Namespace, name.Name)
	})
}

// ConfigMaps is [Secrets] for ConfigMaps; see [secretsource.WatchConfigMap].
func ConfigMaps(mgr manager.Manager) SourceFunc {
	return withCoreClient(mgr, func(core *corev1client.CoreV1Client, name types.NamespacedName) lazyinit.Source {
		return secretsource.WatchConfigMap(core.ConfigMaps, name.Namespace, name.Name)
	})
}

func withCoreClient(mgr manager.Manager, watch func(*corev1client.CoreV1Client, types.NamespacedName) lazyinit.Source) SourceFunc {
	if mgr == nil {
		return misused[types.NamespacedName]("mgr is nil")
	}
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return misused[types.NamespacedName](err.Error())
	}
	return func(name types.NamespacedName) lazyinit.Source { return watch(core, name) }
}

// misused makes every call of the pool report the problem.
func misused[K any](problem string) func(K) lazyinit.Source {
	return func(K) lazyinit.Source { return lazyinit.Source(feed.Misused("ctrlsource: " + problem)) }
}

// SecretsFrom replaces [Secrets] in a unit test, with a fake client. It gets
// each Secret that is in use ten times a second.
func SecretsFrom(reader client.Reader) SourceFunc {
	return func(name types.NamespacedName) lazyinit.Source {
		return lazyinit.FromFunc(func(ctx context.Context) (map[string][]byte, error) {
			var secret corev1.Secret
			err := reader.Get(ctx, name, &secret)
			return secret.Data, err
		}, 100*time.Millisecond)
	}
}

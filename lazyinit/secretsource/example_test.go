package secretsource_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// login stands for an SDK's constructor.
func login(_ context.Context, creds lazyinit.Credentials) (string, error) {
	user, err := creds.Text("user")
	return "session of " + user, err
}

func ExampleFromInformer() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// In a controller: factory.Core().V1().Secrets().Informer()
	informer := newCluster(secret("cloud", "admin")).informer()

	secrets := secretsource.FromInformer(informer)
	cloud := lazyinit.NewFrom(secrets.Secret("default", "cloud"), login)
	defer func() { _ = cloud.Close() }()

	_, err := cloud.Get(ctx)
	fmt.Println(err)

	go informer.Run(ctx.Done())
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	fmt.Println(cloud.Get(ctx))
	// Output:
	// lazyinit: Secret default/cloud: not synced yet
	// session of admin <nil>
}

// Any number of tenants share one informer and one event handler.
func ExampleFromInformer_tenants() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	informer := newCluster(secret("blue", "admin")).informer()
	secrets := secretsource.FromInformer(informer)
	go informer.Run(ctx.Done())
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)

	clusters := lazyinit.NewKeyedFrom(
		func(key types.NamespacedName) lazyinit.Source { return secrets.Secret(key.Namespace, key.Name) },
		func(ctx context.Context, _ types.NamespacedName, creds lazyinit.Credentials) (string, error) {
			return login(ctx, creds)
		})
	defer func() { _ = clusters.Close() }()

	fmt.Println(clusters.Get(ctx, types.NamespacedName{Namespace: "default", Name: "blue"}, "uid-1"))
	_, err := clusters.Get(ctx, types.NamespacedName{Namespace: "default", Name: "green"}, "uid-2")
	fmt.Println(err)
	// Output:
	// session of admin <nil>
	// lazyinit: Secret default/green: credentials missing: there is no such Secret, or the informer does not cover its namespace or labels; create the Secret, or widen the cache
}

func ExampleWatchConfigMap() {
	// In a controller: clientset.CoreV1()
	coreV1 := &oneConfigMap{}
	coreV1.Name, coreV1.Data = "trust", map[string]string{"ca.crt": "a certificate"}

	ca := lazyinit.NewFrom(secretsource.WatchConfigMap(coreV1.ConfigMaps, "default", "trust"),
		func(_ context.Context, creds lazyinit.Credentials) (string, error) { return creds.Text("ca.crt") })
	defer func() { _ = ca.Close() }()

	fmt.Println(ca.Get(context.Background()))
	// Output:
	// a certificate <nil>
}

func ExampleWatch() {
	// In a controller: clientset.CoreV1()
	coreV1 := newCluster(secret("cloud", "admin"))

	cloud := lazyinit.NewFrom(secretsource.Watch(coreV1.Secrets, "default", "cloud"), login)
	defer func() { _ = cloud.Close() }()

	fmt.Println(cloud.Get(context.Background()))
	// Output:
	// session of admin <nil>
}

// Package secretsource feeds a lazyinit guard from a Kubernetes Secret. It is
// apart from lazyinit because it compiles client-go.
//
// Use [FromInformer] if the controller already caches Secrets, or serves many
// tenants. With client-go or cloud-provider's SetInformers:
//
//	secrets := secretsource.FromInformer(factory.Core().V1().Secrets().Informer())
//	cloud := lazyinit.NewFrom(secrets.Secret("kube-system", "cloud"), login)
//
// With controller-runtime, before the manager starts:
//
//	informer, err := mgr.GetCache().GetInformer(ctx, &corev1.Secret{})
//	...
//	secrets := secretsource.FromInformer(informer)
//
// Use [Watch] if the controller may read only its own Secret:
//
//	cloud := lazyinit.NewFrom(secretsource.Watch(clientset.CoreV1().Secrets, "kube-system", "cloud"), login)
//
// Only a Secret's data counts. A resync, or a change of labels or annotations,
// rebuilds nothing. A terminating Secret is still present, so a finalizer on it
// keeps the client alive for the cleanup of other objects.
package secretsource

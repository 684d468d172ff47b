// Package secretsource reads a lazyinit guard's credentials from a Kubernetes
// Secret or ConfigMap. It is apart from lazyinit because it compiles client-go.
//
// [Watch] and [WatchConfigMap] follow one object by name. They work under a
// namespaced Role, and cache nothing else:
//
//	cloud := lazyinit.NewFrom(secretsource.Watch(clientset.CoreV1().Secrets, "kube-system", "cloud"), login)
//
// With controller-runtime, package ctrlsource makes these sources from a manager.
//
// [FromInformer] opens no watch of its own, so use it if the controller already
// caches Secrets. With client-go or cloud-provider's SetInformers:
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
// To reconcile objects after a rotation, use a [lazyinit.Pool]. A handler of your
// own, even on the same informer, may run before the guard has the change, and
// that reconcile gets the old client.
//
// Only an object's data counts. A resync, or a change of labels or annotations,
// rebuilds nothing. A terminating Secret is still present, so a finalizer on it
// keeps the client alive for the cleanup of other objects.
package secretsource

// Package secretsource reads a lazyinit guard's credentials from a Kubernetes
// Secret or ConfigMap. It is a separate package because it compiles client-go.
//
// [Watch] and [WatchConfigMap] follow one object by name. They work under a
// namespaced Role, and cache nothing else:
//
//	cloud := lazyinit.NewFrom(secretsource.Watch(clientset.CoreV1().Secrets, "kube-system", "cloud"), login)
//
// With controller-runtime, package ctrlsource makes these sources from a manager.
//
// Use [FromInformer] if the controller already caches Secrets, since it opens no
// watch of its own. With client-go or cloud-provider's SetInformers:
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
// To reconcile objects after a rotation, use a [lazyinit.Pool]. An event handler of
// your own may run before the guard has seen the change, even on the same informer.
// The reconcile that it triggers would then get the old client.
//
// Only a change of an object's data causes a rebuild. A resync, or a change of labels
// or annotations, does not. A Secret that is being deleted still counts as present.
// So a finalizer on the Secret keeps the client usable while other objects are cleaned up.
package secretsource

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	credentials "github.com/safereconcile/safereconcile/examples/credentials/controller"
	"github.com/safereconcile/safereconcile/examples/internal/keystonestub"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

const (
	secretName    = "cloud"
	rightPassword = "correct-horse"
	wrongPassword = "mistyped-horse"
)

func followInformer(secrets coreinformers.SecretInformer) lazyinit.Source {
	return secretsource.FromInformer(secrets.Informer()).Secret(metav1.NamespaceDefault, secretName)
}

func lateCredentials(source func(coreinformers.SecretInformer) lazyinit.Source) incident {
	return incident{
		title:   "A client is used before its credentials are read",
		setting: onFakes,
		child:   useUnguarded,
		without: func(ctx context.Context, s *transcript) error {
			result, err := s.runChild(ctx, "")
			if err != nil {
				return err
			}
			if result.printed != "" {
				s.say(without, "%s", result.printed)
			}
			s.say(without, "%v", result)
			return nil
		},
		with: func(ctx context.Context, s *transcript) error { return useGuarded(ctx, s, source) },
	}
}

func newSecret(keystone *keystonestub.Server, password string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: secretName},
		Data:       keystone.SecretData(password),
	}
}

// useUnguarded has all three faults: it trusts a lister that has not synced,
// drops the error of the build, and uses the client unchecked.
func useUnguarded(ctx context.Context, _ string) error {
	keystone := keystonestub.Start(rightPassword)
	defer keystone.Close()
	factory := informers.NewSharedInformerFactory(fake.NewSimpleClientset(newSecret(keystone, rightPassword)), 0)

	options := gophercloud.AuthOptions{IdentityEndpoint: keystone.AuthURL()}
	if secret, err := factory.Core().V1().Secrets().Lister().Secrets(metav1.NamespaceDefault).Get(secretName); err != nil {
		fmt.Println("the Secret exists, but an unsynced lister says:", err)
	} else {
		options.Username, options.Password = string(secret.Data["username"]), string(secret.Data["password"])
		options.DomainName = string(secret.Data["domain"])
	}
	provider, _ := openstack.AuthenticatedClient(ctx, options)
	_, err := openstack.NewBlockStorageV3(provider, gophercloud.EndpointOpts{})
	return err
}

func useGuarded(ctx context.Context, s *transcript, source func(coreinformers.SecretInformer) lazyinit.Source) (err error) {
	keystone := keystonestub.Start(rightPassword)
	defer keystone.Close()
	volume := keystone.AddVolume("data")
	cluster := fake.NewSimpleClientset(newSecret(keystone, rightPassword))
	secrets := cluster.CoreV1().Secrets(metav1.NamespaceDefault)
	informer := informers.NewSharedInformerFactory(cluster, 0).Core().V1().Secrets()
	cloud := credentials.NewCloud(source(informer))
	defer finish(&err, cloud.Close)

	// expect asks for the volume until the answer changes, and checks the new one.
	var status string
	var answer, previous error
	expect := func(situation string, want error) error {
		if err := eventually(ctx, func() error {
			status, answer = credentials.VolumeStatus(ctx, cloud, volume)
			return require(previous == nil || !errors.Is(answer, previous), "%s, callers are still told: %v", situation, answer)
		}); err != nil {
			return err
		}
		previous = want
		return require(errors.Is(answer, want), "%s, callers should be told %q, but get: %v", situation, fmt.Sprint(want), answer)
	}
	tell := func(situation string, want error) error {
		if err := expect(situation, want); err != nil {
			return err
		}
		s.say("with lazyinit", "%s, callers get: %s", situation, shorten(answer))
		return nil
	}

	if err := tell("before the sync", lazyinit.ErrNotSynced); err != nil {
		return err
	}

	if err := secrets.Delete(ctx, secretName, metav1.DeleteOptions{}); err != nil {
		return err
	}
	defer finish(&err, background(ctx, func(ctx context.Context) error {
		informer.Informer().RunWithContext(ctx)
		return nil
	}))
	if err := tell("with no Secret", lazyinit.ErrNoCredentials); err != nil {
		return err
	}

	if _, err := secrets.Create(ctx, newSecret(keystone, wrongPassword), metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := tell("with a wrong password", lazyinit.ErrBuildFailed); err != nil {
		return err
	}
	if err := errors.Join(
		require(gophercloud.ResponseCodeIs(answer, http.StatusUnauthorized), "that is not the cloud's own refusal"),
		require(!strings.Contains(answer.Error(), wrongPassword), "that gives the password away"),
	); err != nil {
		return err
	}

	if _, err := secrets.Update(ctx, newSecret(keystone, rightPassword), metav1.UpdateOptions{}); err != nil {
		return err
	}
	if err := expect("with the right one", nil); err != nil {
		return err
	}
	logins := keystone.Logins()
	if err := errors.Join(
		require(status == "available", "the volume is %q", status),
		require(logins == keystonestub.Logins{Accepted: 1, Rejected: 1}, "each password should be tried once, but the logins are %+v", logins),
	); err != nil {
		return err
	}
	s.say("with lazyinit", "with the right one the volume is %q: no restart, %d logins in all", status, logins.Accepted+logins.Rejected)
	return nil
}

// shorten drops the guard's name from the front of err, and a response body or advice
// from its end.
func shorten(err error) string {
	text, _, _ := strings.Cut(err.Error(), ": {")
	text, _, _ = strings.Cut(text, ": there is no such")
	if _, reason, found := strings.Cut(text, "): "); found {
		return reason
	}
	return text
}

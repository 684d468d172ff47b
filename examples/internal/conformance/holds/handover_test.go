package holds

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// In each hand-over the last user of a Secret is deleted, and at random moments
// of its release the next user is created and the Secret deleted. That user must
// end up protected or refused.
func handOvers(s *fixture) {
	const rounds = 200
	o := s.operator()
	o.killEvery = 400
	o.start()
	removals, calledOff := watchSecrets(s)
	name := func(prefix string, i int) string { return fmt.Sprint(prefix, i) }
	var lasts, nexts []consumer
	for i := range rounds {
		lasts = append(lasts, s.consumer(name("last", i), name("s", i)))
		nexts = append(nexts, s.consumer(name("next", i), name("s", i)))
		s.create(s.secret(name("s", i)), lasts[i])
	}
	for _, last := range lasts {
		o.awaitAttached(last)
	}

	gone := watchRemovals(s, lasts)
	var races errgroup.Group
	races.SetLimit(4)
	for i := range rounds {
		races.Go(func() error {
			began := time.Now()
			if err := s.client.Delete(s.Context(), lasts[i]); err != nil {
				return err
			}
			request := min(time.Since(began), 20*time.Millisecond)
			select {
			case <-gone[lasts[i].GetName()]:
			case <-time.After(2 * time.Minute):
				return fmt.Errorf("%s is still there", lasts[i].GetName())
			}
			// The release has begun. It takes four requests, and the next user as many.
			random := rand.New(rand.NewPCG(1, uint64(i)))
			time.Sleep(time.Duration(random.Int64N(int64(4 * request))))
			err := s.client.Create(s.Context(), nexts[i])
			time.Sleep(time.Duration(random.Int64N(int64(16 * request))))
			return errors.Join(err, s.client.Delete(s.Context(), s.secret(name("s", i))))
		})
	}
	expect.NoError(s, races.Wait())

	protected, overtaken := 0, 0
	for i, next := range nexts {
		secret := s.secret(name("s", i))
		expect.Eventually(s, func() error {
			if o.attachedTo(next.GetName()) != nil && s.get(secret) == nil {
				protected++
				return nil
			}
			return s.blocked(next, "ReferenceMissing") // A user that was refused does not keep the Secret.
		})
		s.delete(next)
	}
	for i := range rounds {
		s.awaitGone(lasts[i], nexts[i], s.secret(name("s", i)))
		var lastState any
		expect.Eventually(s, func() error {
			lastState, _ = removals.Load(name("s", i))
			return expect.That(lastState != nil, "the watch has not shown the removal")
		})
		// The one excuse: the server removed it at once, in spite of a first finalizer.
		if secret := lastState.(*corev1.Secret); secret.DeletionTimestamp == nil && slices.Contains(secret.Finalizers, holdName) {
			o.unheld.Delete(secret.Name)
			overtaken++
		}
	}
	s.Logf("%d users were protected and %d refused; %d releases were called off; the server removed %d Secrets in spite of a first finalizer; %d kills",
		protected, rounds-protected, calledOff.Load(), overtaken, o.kills.Load())
	expect.NoError(s, expect.That(protected > 0 && protected < rounds && o.kills.Load() > 0, "nothing raced"))
}

// watchRemovals returns a channel for each user's name, which is closed when it has gone.
func watchRemovals(s *fixture, users []consumer) map[string]chan struct{} {
	gone := map[string]chan struct{}{}
	for _, user := range users {
		gone[user.GetName()] = make(chan struct{})
	}
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "holds.example.com/v1", "kind": "ConsumerList"}}
	events, err := s.client.Watch(s.Context(), list, client.InNamespace(s.namespace))
	expect.NoError(s, err)
	go func() {
		for event := range events.ResultChan() {
			if user, ok := event.Object.(consumer); ok && event.Type == watch.Deleted && gone[user.GetName()] != nil {
				close(gone[user.GetName()])
			}
		}
	}()
	return gone
}

// watchSecrets keeps the last state of each Secret that goes, by name, and counts
// the marks that were cleared while the hold stayed.
func watchSecrets(s *fixture) (*sync.Map, *atomic.Int64) {
	events, err := s.client.Watch(s.Context(), &corev1.SecretList{}, client.InNamespace(s.namespace))
	expect.NoError(s, err)
	var removals sync.Map
	var calledOff atomic.Int64
	go func() {
		marked := map[string]bool{}
		for event := range events.ResultChan() {
			secret, ok := event.Object.(*corev1.Secret)
			switch {
			case !ok:
				continue
			case event.Type == watch.Deleted:
				removals.Store(secret.Name, secret)
			case marked[secret.Name] && secret.Annotations[markKey] == "" && len(secret.Finalizers) > 0:
				calledOff.Add(1)
			}
			marked[secret.Name] = secret.Annotations[markKey] != ""
		}
	}()
	return &removals, &calledOff
}

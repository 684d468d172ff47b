package finalizer

import (
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
)

const childCount = 60

// createParentOfMany leaves a terminating "parent" with more children than one batch deletes.
func (s *server) createParentOfMany() {
	owner := s.ownerReference(s.create("parent", mine), true)
	for i := range childCount {
		s.dependent(fmt.Sprint("child-", i), owner)
	}
	s.caughtUp()
	s.delete("parent", "")
}

func (s *server) liveChildren() (count int) {
	for name, state := range s.states() {
		if name != "parent" && strings.HasPrefix(state, "live") {
			count++
		}
	}
	return count
}

// beforeDeletes returns a config whose client shows each DELETE to before, which may edit it.
func beforeDeletes(config *rest.Config, before func(*http.Request)) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodDelete {
				r = r.Clone(r.Context())
				before(r)
			}
			return next.RoundTrip(r)
		})
	})
	return config
}

func forbiddenDeletes(s *server, config *rest.Config) {
	s.createParentOfMany()
	refused, allowed := 0, false
	reconcile := s.waiter(beforeDeletes(config, func(r *http.Request) {
		if !allowed {
			refused++
			r.Header.Set("Impersonate-User", "someone-with-no-role")
		}
	}), ownedWidgets)
	var err error
	for range 20 {
		_, err = reconcile()
	}
	equal(s, fmt.Sprintf("%v names the verb", err), strings.Contains(fmt.Sprint(err), `cannot delete resource "widgets"`), true)
	equal(s, fmt.Sprintf("%d refused deletes are about one for each child", refused), childCount <= refused && refused <= childCount+20, true)

	allowed = true
	expect.Eventually(s, func() error {
		_, err := reconcile()
		return expect.That(s.liveChildren() == 0, "children are left, and the error is %v", err)
	})
}

func orphaningMidway(s *server, config *rest.Config) {
	s.createParentOfMany()
	sent := 0
	reconcile := s.waiter(beforeDeletes(config, func(*http.Request) {
		if sent++; sent == 3 {
			s.delete("parent", metav1.DeletePropagationOrphan)
		}
	}), ownedWidgets)
	expect.Eventually(s, func() error {
		res, err := reconcile()
		s.ok(err)
		return expect.That(res.RequeueAfter == 0, "the parent waits: %s", res.Message)
	})
	s.caughtUp()
	const batch = 25
	equal(s, fmt.Sprintf("%d deletes are at most a batch and one that fails", sent), sent <= batch+1, true)
	equal(s, "the children of later batches stay", s.liveChildren() >= childCount-batch, true)
}

func foregroundChildren(s *server, config *rest.Config) {
	child := s.object("child")
	child.SetOwnerReferences([]metav1.OwnerReference{s.ownerReference(s.create("parent", mine), true)})
	s.dependent("grandchild", s.ownerReference(s.must(s.client.Create(s.Context(), child)), true))
	s.caughtUp()
	s.delete("parent", "")
	link := ownedWidgets
	link.Foreground = true
	reconcile := s.waiter(config, link)
	_, err := reconcile()
	s.ok(err)
	s.reaches(states{"parent": "terminating", "child": "terminating foregroundDeletion under parent", "grandchild": "terminating under child"})
	res, err := reconcile()
	s.ok(err)
	equal(s, "while the grandchild stops", res.Reason, finalizer.ChildrenRemain)

	s.release("grandchild")
	s.reaches(states{"parent": "terminating"})
	_, err = reconcile()
	s.ok(err)
	s.reaches(nil)
}

package children

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// maxAttempts limits how often one write is sent while others keep changing the object.
const maxAttempts = 5

// exists is false for the object that a read returns if it finds nothing.
func exists(live client.Object) bool { return live.GetResourceVersion() != "" }

// retry calls write with live. If write fails because live was out of date, retry reads
// c and calls write again.
//
// Any error of a create can mean that the object exists. The server checks quotas and
// allocates a Service's node ports before it reports AlreadyExists.
func (s *Set) retry(ctx context.Context, c child, live client.Object, write func(live client.Object) error) error {
	for attempt := 1; ; attempt++ {
		err := write(live)
		lostRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
		if err == nil || attempt == maxAttempts || exists(live) && !lostRace && !apierrors.IsNotFound(err) {
			return err
		}
		tried := live.GetResourceVersion()
		current, readErr := s.read(ctx, c)
		if current.GetResourceVersion() == tried {
			current, readErr = s.readPastCache(ctx, c)
		}
		if client.IgnoreNotFound(readErr) != nil || !lostRace && current.GetResourceVersion() == tried {
			return err
		}
		live = current
	}
}

// read gets an object with all its fields, including those that its Go type lacks.
// By default, a manager's client reads an Unstructured from the server.
func (s *Set) read(ctx context.Context, c child) (client.Object, error) {
	object := c.named(&unstructured.Unstructured{})
	return object, s.client.Get(ctx, objects.Key(c), object)
}

// readPastCache is for a client that answers every Get from a cache. It sends an empty
// patch as a dry run, which only the server can answer.
func (s *Set) readPastCache(ctx context.Context, c child) (client.Object, error) {
	object, nothing := c.named(&unstructured.Unstructured{}), client.RawPatch(types.MergePatchType, []byte("{}"))
	err := s.client.Patch(ctx, object, nothing, client.DryRunAll)
	if err == nil && !exists(object) { // The fake client does not answer a dry run.
		err = s.client.Patch(ctx, object, nothing)
	}
	return object, err
}

// readOwner returns nil if owner no longer exists.
func (s *Set) readOwner(ctx context.Context, owner client.Object) (client.Object, error) {
	kind, err := s.client.GroupVersionKindFor(owner)
	if err != nil {
		return nil, err
	}
	current, err := s.read(ctx, child{owner, kind})
	if apierrors.IsNotFound(err) || err == nil && current.GetUID() != owner.GetUID() {
		return nil, nil
	}
	return current, describe("reading its owner", err)
}

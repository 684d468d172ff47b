package children

import (
	"context"
	"errors"
	"net"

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
		if lostRace && current.GetResourceVersion() == tried {
			// read had to use Get, and that is out of date too. An empty patch returns the stored object.
			readErr = s.client.Patch(ctx, current, client.RawPatch(types.MergePatchType, []byte("{}")))
		}
		if client.IgnoreNotFound(readErr) != nil || !lostRace && current.GetResourceVersion() == tried {
			return err
		}
		live = current
	}
}

// read gets an object from the server. The result has the fields that the object's Go type
// lacks, and the managedFields that a cache may strip.
//
// A client may answer any Get from its cache, but it never caches a subresource. The
// subresource without a name is the object itself. read uses Get only for a client that
// refuses to send that request, as the fake client does.
func (s *Set) read(ctx context.Context, c child) (client.Object, error) {
	object := c.named(&unstructured.Unstructured{})
	err := s.client.SubResource("").Get(ctx, object, object)
	if err != nil && !errors.As(err, new(apierrors.APIStatus)) && !errors.As(err, new(net.Error)) {
		err = s.client.Get(ctx, objects.Key(c), object)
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

package widget

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AddressAPI is a cloud that picks its own IDs.
type AddressAPI interface {
	Create(ctx context.Context, tag string) (id string, err error)
	Find(ctx context.Context, tag string) (ids []string, err error)
	Delete(ctx context.Context, id string) error
}

// FakeAddresses implements AddressAPI in memory.
type FakeAddresses struct {
	mu   sync.Mutex
	last int
	tags map[string]string
}

// All returns the tag of each address.
func (f *FakeAddresses) All() map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.tags)
}

// Reset releases all addresses. Call it before anything else.
func (f *FakeAddresses) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tags = map[string]string{}
}

// Create makes a new address, whether or not one has that tag.
func (f *FakeAddresses) Create(_ context.Context, tag string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last++
	id := fmt.Sprint("addr-", f.last)
	f.tags[id] = tag
	return id, nil
}

// Find returns the addresses with a tag.
func (f *FakeAddresses) Find(_ context.Context, tag string) (ids []string, _ error) {
	for id, has := range f.All() {
		if has == tag {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// Delete releases an address, if it exists.
func (f *FakeAddresses) Delete(_ context.Context, id string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.tags, id)
	return nil
}

// Address keeps an address for each Widget. The bug is to rely on the ID that comes back from Create.
func Address(cloud AddressAPI, bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		return withFinalizer(ctx, c, w, func() (err error) {
			switch {
			case w.Status.Value != "":
				return nil
			case bug:
				w.Status.Value, err = cloud.Create(ctx, "")
			default:
				w.Status.Value, err = ensureAddress(ctx, cloud, w)
			}
			if err != nil {
				return err
			}
			return c.Status().Update(ctx, w)
		}, func() error {
			if bug {
				return cloud.Delete(ctx, w.Status.Value)
			}
			return deleteAddresses(ctx, cloud, w)
		})
	})
}

// The rest of this file is the code of docs/exactly-once.md.

func ensureAddress(ctx context.Context, cloud AddressAPI, w *Widget) (id string, err error) {
	ids, err := cloud.Find(ctx, string(w.UID))
	if err != nil {
		return "", err // A failed lookup does not mean that there is none.
	}
	if len(ids) > 0 {
		return ids[0], nil
	}
	return cloud.Create(ctx, string(w.UID))
}

func deleteAddresses(ctx context.Context, cloud AddressAPI, w *Widget) error {
	ids, err := cloud.Find(ctx, string(w.UID)) // Not the ID in the status, which may never have been saved.
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := cloud.Delete(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

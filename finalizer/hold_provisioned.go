package finalizer

import (
	"context"
	"slices"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
)

// Provisioned tells the Finalizer that obj is provisioned as its spec asks, so
// that each [Hold] can give up the objects that obj no longer refers to.
// ctrlruntime.Complete calls it for you.
//
// Call it once nothing uses those objects any more, not while a detach is still
// under way. Pass the object as [Finalizer.Reconcile] returned it, since a later
// copy may show an edit that was not provisioned. It sends nothing unless a
// reference was removed, and returns a copy of the newest state seen.
func (f *Finalizer[T]) Provisioned(ctx context.Context, obj T) (T, error) {
	if err := checkArguments(ctx, obj); err != nil {
		var none T
		return none, misuse(err)
	}
	p := f.newPass(obj)
	_, err := p.run(ctx, p.releaseUnnamed)
	return p.obj, err
}

func (p *pass[T]) releaseUnnamed(ctx context.Context) error {
	unused := map[string][]holdrecord.Ref{}
	for _, h := range p.holds {
		u := h.usageOf(ctx, p.obj)
		if u.problem != nil || !p.names.carriedBy(p.obj) || len(u.keys()) > len(u.Held) {
			return nil // Reconcile did not say Proceed for this copy.
		}
		unused[h.names.current], _ = u.split()
	}
	var records annotations
	return p.apply(ctx, change[T]{
		plan: func(user T) ([]operation, error) {
			if isTerminating(user) {
				return nil, errFinished
			}
			records = annotations{}
			for name, refs := range unused {
				next, err := holdrecord.Read(user, name)
				if err != nil {
					return nil, err
				}
				count := len(next.Held)
				if next.Held = slices.DeleteFunc(next.Held, func(held holdrecord.Ref) bool { return slices.Contains(refs, held) }); len(next.Held) < count {
					records[name] = next.Encode(p.id.uid)
				}
			}
			return records.patch(user), nil
		},
		shows: func(user T) bool { return records.shownBy(user) },
	}, Released)
}

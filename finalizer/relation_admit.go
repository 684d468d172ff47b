package finalizer

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// parentSide is a relation as its children's Finalizer sees it.
type parentSide[C Object] interface {
	ancestry
	annotation() string
	// unsettled sends nothing. It reports whether vet is needed, or refuses the child.
	unsettled(child C) (bool, error)
	// vet reads the parent and returns the record to store, if it differs, or a refusal.
	vet(ctx context.Context, child C) (string, error)
	// stillRefused asks again for a child that was refused last time.
	stillRefused(ctx context.Context, child C) error
}

// Admit keeps a child from being provisioned until its parent is certain to wait
// for it. Give it to the children's Finalizer; [Relation.Release] includes it.
//
// The child gets its own finalizer first. Then its parent is read from the API
// server, and must exist, carry Link.ParentFinalizer and not be terminating. The
// child records that parent in Link.Annotation, and is then called admitted.
// Until then the Result does not say Proceed, and gives the reason.
//
// An admitted child proceeds with no request, also under a terminating parent.
// It cannot move to another parent: see [ParentChanged] and [ParentReplaced].
func (r *Relation[P, C]) Admit() Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.check(); err != nil {
			return err
		}
		if err := checkNewName("Link.Annotation", r.link.Annotation); err != nil {
			return err
		}
		at := slices.IndexFunc(f.parents, func(other parentSide[C]) bool { return other.annotation() == r.annotation() })
		switch {
		case at < 0:
			f.parents = append(f.parents, r)
			r.wireChildren(&f.wiring)
		case f.parents[at] != parentSide[C](r):
			return fmt.Errorf("two relations have the Link.Annotation %q", r.annotation())
		}
		return nil
	}}
}

// Release adds a step in which a child gives back what it took from its parent,
// and includes [Relation.Admit]. release gets copies of both objects, read from the
// API server, and follows the rules of [Step]. It also runs for a child that was
// never admitted. The parent has its Kind if its client sets one, as the stores of
// package ctrlruntime do, or if it is of the child's own store.
//
// If the parent is gone, or another object has taken its name, release is not
// called, observers get [ParentGone] and the step succeeds. So cleanup that is owed
// even then belongs in a Step. A failed read is an error.
func (r *Relation[P, C]) Release(release func(ctx context.Context, parent P, child C) error) Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.Admit().apply(f); err != nil {
			return err
		}
		name := r.stepName("release", f.hasStep)
		if release == nil {
			return fmt.Errorf("step %q has a nil function", name)
		}
		return f.addStep(step[C]{name: name, begin: func(ctx context.Context, p *pass[C]) (userFunc[C], error) {
			if err := p.ensureLive(ctx); err != nil {
				return nil, err
			}
			if _, ok := r.link.parentOf(p.obj); !ok {
				return nil, nil
			}
			parent, found, err := r.findParent(ctx, p.obj)
			if err != nil {
				return nil, err
			}
			if !found {
				p.report(ctx, ParentGone)
				return nil, nil
			}
			return func(ctx context.Context, child C) error { return release(ctx, parent, child) }, nil
		}})
	}}
}

func (r *Relation[P, C]) annotation() string { return r.link.Annotation }

// admit has the object, whose finalizer is stored, admitted by all its parents.
func (p *pass[T]) admit(ctx context.Context) error {
	for _, relation := range p.children {
		relation.sawParent(p.id)
	}
	pending, err := p.unsettled(p.obj)
	if err != nil || len(pending) == 0 {
		return err
	}
	if !p.isLive {
		for _, relation := range pending {
			if err := relation.stillRefused(ctx, p.obj); err != nil {
				return err
			}
		}
		// The cache may only lag behind an admission that is already stored.
		live, err := reread(ctx, p.calls, p.id)
		if err != nil {
			return err
		}
		p.obj = live
	}
	var records annotations
	admission := change[T]{
		plan: func(obj T) (_ []operation, err error) {
			records, err = p.vetAll(ctx, obj)
			return storeRecords(obj, records), err
		},
		shows: func(obj T) bool { return records.shownBy(obj) },
	}
	// The patch cannot test a field that it does not know, so judge its reply too.
	for range maxAttempts {
		if err := p.apply(ctx, admission, Admitted); err != nil || len(records) == 0 {
			return err
		}
	}
	return fmt.Errorf("its parents changed %d times while they were being recorded", maxAttempts)
}

func (p *pass[T]) unsettled(obj T) ([]parentSide[T], error) {
	if err := p.stillWanted(obj); err != nil {
		return nil, err
	}
	var pending []parentSide[T]
	for _, relation := range p.parents {
		needed, err := relation.unsettled(obj)
		if err != nil {
			return nil, err
		}
		if needed {
			pending = append(pending, relation)
		}
	}
	return pending, nil
}

// vetAll returns the annotations to store: those of every parent, or none.
func (p *pass[T]) vetAll(ctx context.Context, obj T) (annotations, error) {
	pending, err := p.unsettled(obj)
	if err != nil {
		return nil, err
	}
	records := annotations{}
	for _, relation := range pending {
		admission, err := relation.vet(ctx, obj)
		if err != nil {
			return nil, err
		}
		if admission != "" {
			records[relation.annotation()] = admission
		}
	}
	return records, nil
}

func storeRecords(obj Object, records map[string]string) []operation {
	if len(records) == 0 {
		return nil
	}
	ops := []operation{testAbsent(deletionPath)}
	if generation := obj.GetGeneration(); generation != 0 {
		// While the spec stood still, a parent's list cannot have missed the child.
		ops = append(ops, testEqual(generationPath, generation))
	}
	if have := obj.GetAnnotations(); len(have) == 0 && !encodesEmpty(obj, have != nil) {
		return append(ops, testAbsent(annotationsPath), set(annotationsPath, records))
	}
	for _, key := range slices.Sorted(maps.Keys(records)) {
		ops = append(ops, set(annotationsPath+"/"+pointerEscaper.Replace(key), records[key]))
	}
	return ops
}

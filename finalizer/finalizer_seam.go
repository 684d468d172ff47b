package finalizer

import (
	"context"
	"slices"

	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
)

// door keeps the embedded field's name out of the API.
type door = seam.Door

func (f *Finalizer[T]) fitDoor() {
	inside := seam.Finalizer[T, *Finalizer[T]]{Wrap: f.wrapSteps, With: f.with, Needs: f.allNeeds, InScope: f.inScope}
	for _, h := range f.holds {
		inside.Holds = append(inside.Holds, h.inside())
	}
	for _, relation := range f.parents {
		inside.Admits = append(inside.Admits, relation.annotation())
	}
	for _, relation := range f.children {
		inside.Awaits = append(inside.Awaits, relation.awaited())
	}
	f.door = seam.Fit(inside)
}

// clone returns a Finalizer that shares f's state, and can be given other steps and observers.
func (f *Finalizer[T]) clone() *Finalizer[T] {
	c := *f
	c.steps, c.observers = slices.Clone(f.steps), slices.Clone(f.observers)
	c.fitDoor()
	return &c
}

func (f *Finalizer[T]) with(option any) (*Finalizer[T], error) {
	c := f.clone()
	return c, option.(Option[T]).apply(c)
}

func (f *Finalizer[T]) wrapSteps(around func(context.Context, seam.Step[T], func() error) error) *Finalizer[T] {
	c := f.clone()
	var waitedFor []string
	for i, s := range f.steps {
		before := slices.Clip(waitedFor)
		if s.waitsFor != "" {
			waitedFor = append(waitedFor, s.waitsFor)
		}
		c.steps[i].begin = func(ctx context.Context, p *pass[T]) (userFunc[T], error) {
			run, err := s.begin(ctx, p)
			if err != nil || run == nil {
				return nil, err
			}
			info := seam.Step[T]{Name: s.name, Object: p.obj}
			if !p.isLost {
				info.WaitedFor = before
			}
			return func(ctx context.Context, obj T) error {
				return around(ctx, info, func() error { return run(ctx, obj) })
			}, nil
		}
	}
	return c
}

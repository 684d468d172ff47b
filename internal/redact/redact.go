// Package redact carries, in a context, the function that removes a guard's
// credentials from a text. lazyinit puts it there, and safe applies it to a panic
// before anything else sees that.
package redact

import (
	"context"
	"fmt"
	"reflect"
)

type key struct{}

// NewContext returns a context whose texts go through hide.
func NewContext(ctx context.Context, hide func(string) string) context.Context {
	return context.WithValue(ctx, key{}, hide)
}

// Repanic is deferred. It lets a panic go on, with a text in place of a string or
// an error that spells a secret. safe looks past it for the code that panicked.
func Repanic(hide func(string) string) {
	value := recover()
	switch value.(type) {
	case nil:
		return
	case string, error:
		value = Value(NewContext(context.Background(), hide), value)
	}
	panic(value)
}

// Value returns a panic's value, or a text in its place if it may hold a secret
// that ctx knows of. ctx may be nil.
func Value(ctx context.Context, value any) any {
	if ctx == nil {
		return value
	}
	hide, ok := ctx.Value(key{}).(func(string) string)
	// The kinds up to Complex128 are nil, booleans and numbers.
	if _, isError := value.(error); !ok || !isError && reflect.ValueOf(value).Kind() <= reflect.Complex128 {
		return value
	}
	switch v := value.(type) {
	case string:
		return hide(v)
	case error:
		// fmt survives a panic in Error.
		text := fmt.Sprint(struct{ error }{v})
		if hidden := hide(text); hidden != text {
			return hidden
		}
		return value
	}
	// It has no one text that could be checked.
	return fmt.Sprintf("value of type %T", value)
}

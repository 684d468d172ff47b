// Package redact stores a function in a context. The function removes a guard's
// credentials from a text. Package lazyinit stores it, and applies it to errors.
// Package safe applies it to a panic before anything else sees the panic.
package redact

import (
	"context"
	"fmt"
	"reflect"
)

type key struct{}

// NewContext returns a context in which hide removes the secrets.
func NewContext(ctx context.Context, hide func(string) string) context.Context {
	return context.WithValue(ctx, key{}, hide)
}

// Repanic is deferred, and lets a panic continue. If the panic's value is a string or
// an error that holds a secret, the redacted text replaces it. Package safe skips
// this function when it looks for the code that panicked.
func Repanic(ctx context.Context) {
	value := recover()
	switch value.(type) {
	case nil:
		return
	case string, error:
		value = Value(ctx, value)
	}
	panic(value)
}

// Value returns an error or a panic's value unchanged if it holds none of ctx's
// secrets. Otherwise it returns a string to use instead. ctx may be nil.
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
	// Other values can be printed in many ways, so they cannot be checked.
	return fmt.Sprintf("value of type %T", value)
}

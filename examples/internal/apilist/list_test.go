package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

func TestListingHasWhatCallersDependOnAndNothingElse(t *testing.T) {
	const source = `package shop
		const Limit = 3
		var ErrFull, errPrivate error
		type inner struct{}
		func (inner) Promoted() {}
		type Cart[T comparable] struct { inner; Items []T; total int }
		func (c *Cart[T]) Add(first T, rest ...T) (added int, err error) { return }
		func (c Cart[T]) sum() {}
		type Payer interface { Pay(amount int) error }
		func Watch[K comparable, V any](key K, each func(value *V), out chan V, more func(chan V)) {}`
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "shop.go", source, 0)
	expect.NoError(t, err)
	pkg, err := new(types.Config).Check("example.com/shop", files, []*ast.File{file}, nil)
	expect.NoError(t, err)

	want := []string{
		"shop.Cart type[T comparable] struct",
		"shop.Cart.Items []T",
		"shop.Cart.Add func(T, ...T) (int, error)",
		"shop.Cart.Promoted func()",
		"shop.ErrFull var error",
		"shop.Limit const untyped int = 3",
		"shop.Payer type interface{Pay(amount int) error}",
		"shop.Watch func[K comparable, V any](K, func(*V), chan V, func(chan V))",
	}
	if diff := cmp.Diff(want, list(pkg)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

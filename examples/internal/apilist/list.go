package main

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// list returns a line for each exported name, field and method of pkg. A line's
// first word is the name as a changelog spells it.
func list(pkg *types.Package) (lines []string) {
	add := func(name, declaration string) {
		lines = append(lines, pkg.Name()+"."+name+" "+declaration)
	}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			add(name, fmt.Sprintf("const %s = %s", spell(object.Type()), object.Val().ExactString()))
		case *types.Var:
			add(name, "var "+spell(object.Type()))
		case *types.Func:
			add(name, spell(object.Type()))
		case *types.TypeName:
			add(name, "type"+typeParameters(object.Type())+" "+definition(object.Type()))
			for _, member := range members(object.Type()) {
				add(name+"."+member.Name(), spell(member.Type()))
			}
		}
	}
	return lines
}

func typeParameters(t types.Type) string {
	generic, ok := t.(interface{ TypeParams() *types.TypeParamList })
	if !ok || generic.TypeParams().Len() == 0 {
		return ""
	}
	var parameters []string
	for parameter := range generic.TypeParams().TypeParams() {
		parameters = append(parameters, parameter.Obj().Name()+" "+spell(parameter.Constraint()))
	}
	return "[" + strings.Join(parameters, ", ") + "]"
}

// definition leaves out a struct's fields, which have lines of their own. An
// interface is spelt out, since adding a method breaks its implementations.
func definition(t types.Type) string {
	if _, ok := t.Underlying().(*types.Struct); ok {
		return "struct"
	}
	return spell(t.Underlying())
}

// members returns the exported fields and methods of t, with the promoted methods.
func members(t types.Type) (found []types.Object) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			found = append(found, field)
		}
	}
	// A pointer to an interface has no methods, so those are not listed twice.
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		found = append(found, method.Obj())
	}
	return slices.DeleteFunc(found, func(member types.Object) bool { return !member.Exported() })
}

// spell prints a type without the names of its parameters, which no caller depends on.
func spell(t types.Type) string {
	spelt := types.TypeString(withoutNames(t), (*types.Package).Name)
	if _, isFunction := t.(*types.Signature); isFunction {
		return "func" + typeParameters(t) + strings.TrimPrefix(spelt, "func")
	}
	return spelt
}

func withoutNames(t types.Type) types.Type {
	unnamed := func(named *types.Tuple) *types.Tuple {
		var variables []*types.Var
		for variable := range named.Variables() {
			variables = append(variables, types.NewParam(token.NoPos, nil, "", withoutNames(variable.Type())))
		}
		return types.NewTuple(variables...)
	}
	switch t := t.(type) {
	case *types.Signature:
		return types.NewSignatureType(nil, nil, nil, unnamed(t.Params()), unnamed(t.Results()), t.Variadic())
	case *types.Slice:
		return types.NewSlice(withoutNames(t.Elem()))
	}
	return t
}

package finalizer

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

var cases = map[string]func(*server){
	"identity":                     identity,
	"versions":                     versions,
	"generation":                   generation,
	"status":                       status,
	"JSON patch":                   jsonPatches,
	"merge patch":                  mergePatches,
	"finalizer lists":              finalizerLists,
	"terminating":                  terminating,
	"last finalizer":               lastFinalizer,
	"preconditions":                preconditions,
	"a policy against a finalizer": policyAgainstFinalizer,
	"shared dependents":            sharedDependents,
	"a dependent's own policy":     dependentsPolicy,
	"paging":                       paging,
	"background":                   background,
	"foreground":                   foreground,
	"foreground, three levels":     deepForeground,
	"orphan":                       orphan,
	"a second delete":              secondDelete,
	"owners that are not there":    missingOwners,
}

func identity(s *server) {
	ctx := s.Context()
	s.gives("getting nothing", errOf(s.client.Get(ctx, s.key("a"))), "404 NotFound of a")
	s.gives("patching nothing", errOf(s.jsonPatch("a", "")), "404 NotFound of a")
	s.gives("deleting nothing", s.client.Delete(ctx, s.key("a"), metav1.DeleteOptions{}), "404 NotFound of a")
	s.gives("creating with no name", errOf(s.client.Create(ctx, s.object(""))), "422 Invalid: FieldValueRequired at metadata.name")

	first := s.create("a")
	equal(s, "has a UID, version and time", first.GetUID() != "" && first.GetResourceVersion() != "" && !first.GetCreationTimestamp().Time.IsZero(), true)
	s.gives("creating it twice", errOf(s.client.Create(ctx, s.object("a"))), "409 AlreadyExists of a")
	s.delete("a", "")
	s.gives("updating what is gone", errOf(s.client.Update(ctx, first)), "404 NotFound of a")
	s.gives("creating with a version", errOf(s.client.Create(ctx, first)), "500 ")

	restored := first.DeepCopy()
	restored.SetResourceVersion("")
	second := s.must(s.client.Create(ctx, restored))
	equal(s, "a namesake shares the UID or version", second.GetUID() == first.GetUID() || second.GetResourceVersion() == first.GetResourceVersion(), false)
	first.SetResourceVersion(second.GetResourceVersion())
	s.gives("updating a namesake", errOf(s.client.Update(ctx, first)), "409 Conflict of a")
}

func versions(s *server) {
	ctx, old := s.Context(), s.create("a")
	equal(s, "version after an update that changes nothing", s.must(s.client.Update(ctx, old)).GetResourceVersion(), old.GetResourceVersion())
	old.SetLabels(map[string]string{"k": "v"})
	equal(s, "a change keeps the version", s.must(s.client.Update(ctx, old)).GetResourceVersion() == old.GetResourceVersion(), false)
	s.gives("a stale update", errOf(s.client.Update(ctx, old)), "409 Conflict of a")
	old.SetResourceVersion("")
	s.gives("an update with no version", errOf(s.client.Update(ctx, old)),
		pick(s, succeeds, "422 Invalid of a: FieldValueInvalid at metadata.resourceVersion"))
}

func generation(s *server) {
	got := []int64{s.create("a", theirs).GetGeneration()}
	for _, patch := range []string{`{"metadata":{"finalizers":["a.io/b"],"annotations":{"k":"v"}}}`, `{"data":{"k":"v"}}`} {
		got = append(got, s.must(s.mergePatch("a", patch)).GetGeneration())
	}
	for range 2 {
		s.delete("a", "")
		got = append(got, s.get("a").GetGeneration())
	}
	equal(s, "generations", got, pick(s, []int64{0, 0, 0, 0, 0}, []int64{1, 1, 2, 3, 3}))
}

func status(s *server) {
	ctx, obj := s.Context(), s.object("a")
	if !s.isCustom() {
		obj = s.create("a")
		s.gives("updating a status that the kind lacks", errOf(s.client.UpdateStatus(ctx, obj)), "404 NotFound")
		return
	}
	phase := func(obj object) string {
		text, _, _ := unstructured.NestedString(obj.Object, "status", "phase")
		return text
	}
	s.ok(unstructured.SetNestedField(obj.Object, "created", "status", "phase"))
	obj = s.must(s.client.Create(ctx, obj))
	equal(s, "status after a create", phase(obj), "")

	s.ok(unstructured.SetNestedField(obj.Object, "updated", "status", "phase"))
	equal(s, "status after an update", phase(s.must(s.client.Update(ctx, obj))), "")
	obj.SetFinalizers([]string{mine})
	equal(s, "status after its own update", phase(s.must(s.client.UpdateStatus(ctx, obj))), "updated")
	s.gives("a stale status", errOf(s.client.UpdateStatus(ctx, obj)), "409 Conflict of a")

	const patch = `{"status":{"phase":"patched"}}`
	equal(s, "status after a patch", phase(s.must(s.mergePatch("a", patch))), "updated")
	equal(s, "status after its own patch", phase(s.must(s.mergePatch("a", patch, "status"))), "patched")
	s.gives("a stale status patch", errOf(s.mergePatch("a", fmt.Sprintf(`{"metadata":{"resourceVersion":%q}}`, obj.GetResourceVersion()), "status")), "409 Conflict of a")
	s.gives("a status patch with another UID", errOf(s.mergePatch("a", `{"metadata":{"uid":"other"}}`, "status")), succeeds)
	last := s.must(s.mergePatch("a", `{"metadata":{"finalizers":["a.io/b"]}}`, "status"))
	equal(s, "finalizers set through the status", last.GetFinalizers(), nil)
	equal(s, "generation", last.GetGeneration(), 1)
}

func jsonPatches(s *server) {
	bare, held := s.create("bare"), s.create("held", theirs)
	s.must(s.mergePatch("held", `{"data":{"k":"v"}}`))
	test := func(path, value string) string {
		return fmt.Sprintf(`{"op":"test","path":"/metadata/%s","value":%s}`, path, value)
	}
	quoted := func(text string) string { return fmt.Sprintf("%q", text) }
	for _, tc := range []struct{ name, ops, want string }{
		{"bare", test("finalizers", "null"), succeeds},
		{"bare", test("finalizers", "[]"), refusedPatch},
		{"bare", test("finalizers/0", quoted(theirs)), refusedPatch},
		{"bare", test("annotations", "null"), succeeds},
		{"bare", test("annotations/k", "null"), refusedPatch},
		{"bare", test("deletionTimestamp", "null"), succeeds},
		{"bare", test("uid", quoted(string(bare.GetUID()))), succeeds},
		{"bare", test("uid", quoted(string(held.GetUID()))), refusedPatch},
		{"bare", test("generation", "1"), pick(s, refusedPatch, succeeds)},
		{"bare", `{"op":"add","path":"/metadata/finalizers/-","value":"a.io/b"}`, refusedPatch},
		{"bare", `{"op":"remove","path":"/metadata/finalizers"}`, refusedPatch},
		{"bare", `{"op":"add","path":"/metadata/finalizers","value":["a.io/b"]},` + test("uid", `"other"`), refusedPatch},
		{"bare", `{"op":"unknown","path":"/metadata"}`, refusedPatch},
		{"bare", `not JSON`, "400 BadRequest"},
		{"bare", `{"op":"replace","path":"/metadata/uid","value":"other"}`, "422 Invalid of bare: FieldValueInvalid at metadata.uid"},
		{"held", test("finalizers", "null"), refusedPatch},
		{"held", test("finalizers", "["+quoted(theirs)+"]"), succeeds},
		{"held", test("finalizers", "["+quoted(mine)+"]"), refusedPatch},
		{"held", test("finalizers/1", quoted(theirs)), refusedPatch},
		{"held", test("resourceVersion", quoted(held.GetResourceVersion())), refusedPatch},
		{"held", `{"op":"replace","path":"/metadata/resourceVersion","value":` + quoted(held.GetResourceVersion()) + `}`, "409 Conflict of held"},
	} {
		s.gives(tc.name+": "+tc.ops, errOf(s.jsonPatch(tc.name, "%s", tc.ops)), tc.want)
	}
	equal(s, "version after tests and refusals", s.get("bare").GetResourceVersion(), bare.GetResourceVersion())
	untested := s.must(s.jsonPatch("held", `{"op":"add","path":"/metadata/finalizers","value":[%q]}`, mine))
	equal(s, "finalizers after an add with no test", untested.GetFinalizers(), []string{mine})
}

func mergePatches(s *server) {
	old := s.create("a", theirs)
	equal(s, "finalizers", s.must(s.mergePatch("a", `{"metadata":{"finalizers":["a.io/b"]}}`)).GetFinalizers(), []string{"a.io/b"})
	s.gives("a stale version", errOf(s.mergePatch("a", fmt.Sprintf(`{"metadata":{"resourceVersion":%q}}`, old.GetResourceVersion()))), "409 Conflict of a")
	s.gives("another UID", errOf(s.mergePatch("a", `{"metadata":{"uid":"other"}}`)), "422 Invalid of a: FieldValueInvalid at metadata.uid")
	s.gives("an empty UID", errOf(s.mergePatch("a", `{"metadata":{"uid":""}}`)), succeeds)
	s.gives("setting the deletion time", errOf(s.mergePatch("a", `{"metadata":{"deletionTimestamp":"2024-01-01T00:00:00Z"}}`)),
		"422 Invalid of a: FieldValueInvalid at metadata.deletionTimestamp")
}

func finalizerLists(s *server) {
	s.create("a", mine, mine)
	equal(s, "duplicates", s.get("a").GetFinalizers(), []string{mine, mine})
	s.release("a")
	s.release("a")
	const absent = `{"op":"test","path":"/metadata/finalizers","value":null}`
	s.gives("testing a list that was emptied", errOf(s.jsonPatch("a", absent)), succeeds)
	s.must(s.mergePatch("a", `{"metadata":{"finalizers":[]}}`))
	s.gives("testing a list that was set empty", errOf(s.jsonPatch("a", absent)), succeeds)

	const invalid = "422 Invalid of a: FieldValueInvalid at metadata.finalizers"
	for list, want := range map[string]string{
		`"x.io/A_b.c"`: succeeds, `"kubernetes"`: succeeds, `"x.io/` + strings.Repeat("a", 63) + `"`: succeeds,
		`""`: invalid, `"a/b/c"`: invalid, `"X.io/a"`: invalid, `"x.io/a b"`: invalid, `"x.io/` + strings.Repeat("a", 64) + `"`: invalid,
		`"orphan","foregroundDeletion"`: invalid,
		`"plain"`:                       pick(s, invalid+"[0]", succeeds),
	} {
		s.gives(list, errOf(s.mergePatch("a", `{"metadata":{"finalizers":[`+list+`]}}`)), want)
	}
}

func terminating(s *server) {
	ctx := s.Context()
	s.create("a", mine, theirs)
	s.ok(s.client.Delete(ctx, s.key("a"), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	marked := s.get("a")
	equal(s, "grace period", marked.GetDeletionGracePeriodSeconds(), new(int64(0)))
	s.delete("a", "")
	equal(s, "version after a second delete", s.get("a").GetResourceVersion(), marked.GetResourceVersion())

	const forbidden = "422 Invalid of a: FieldValueForbidden at metadata.finalizers"
	setList := func(list ...string) error {
		obj := s.get("a")
		obj.SetFinalizers(list)
		return errOf(s.client.Update(ctx, obj))
	}
	s.gives("adding a finalizer", setList(mine, theirs, "a.io/new"), forbidden)
	s.gives("swapping one", setList(mine, "a.io/new"), forbidden)
	s.gives("reordering and repeating", setList(theirs, mine, mine), succeeds)
	s.gives("testing for no deletion time", errOf(s.jsonPatch("a", `{"op":"test","path":"/metadata/deletionTimestamp","value":null}`)), refusedPatch)
	revived := s.must(s.mergePatch("a", `{"metadata":{"deletionTimestamp":null,"labels":{"k":"v"}}}`))
	equal(s, "deletion time after clearing it", revived.GetDeletionTimestamp(), marked.GetDeletionTimestamp())
	equal(s, "labels", revived.GetLabels(), map[string]string{"k": "v"})
	s.gives("creating the name", errOf(s.client.Create(ctx, s.object("a"))), "409 AlreadyExists of a")
}

func lastFinalizer(s *server) {
	s.create("a", mine)
	s.delete("a", "")
	marked, deleted := s.get("a"), s.watchDeletion()
	const patch = `{"metadata":{"finalizers":null,"labels":{"k":"v"}}}`
	reply := s.must(s.mergePatch("a", patch))
	equal(s, "finalizers in the reply", reply.GetFinalizers(), nil)
	equal(s, "version in the reply", reply.GetResourceVersion(), marked.GetResourceVersion())
	s.gives("the same patch again", errOf(s.mergePatch("a", patch)), "404 NotFound of a")
	last := deleted()
	equal(s, "finalizers of the last state", last.GetFinalizers(), []string{mine})
	equal(s, "labels of the last state", last.GetLabels(), nil)
}

func preconditions(s *server) {
	old := s.create("a")
	now := s.must(s.mergePatch("a", `{"data":{"k":"v"}}`))
	deleteIf := func(uid types.UID, version string) error {
		return s.client.Delete(s.Context(), s.key("a"), metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid, ResourceVersion: &version}})
	}
	s.gives("another UID", deleteIf("other", now.GetResourceVersion()), "409 Conflict of a")
	s.gives("an empty UID", deleteIf("", now.GetResourceVersion()), "409 Conflict of a")
	s.gives("a stale version", deleteIf(now.GetUID(), old.GetResourceVersion()), "409 Conflict of a")
	s.gives("a dry run", s.client.Delete(s.Context(), s.key("a"), metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}), succeeds)
	s.gives("both right", deleteIf(now.GetUID(), now.GetResourceVersion()), succeeds)
	s.gives("both right, again", deleteIf(now.GetUID(), now.GetResourceVersion()), "404 NotFound of a")
}

func policyAgainstFinalizer(s *server) {
	for finalizer, own := range map[string]metav1.DeletionPropagation{
		metav1.FinalizerOrphanDependents: metav1.DeletePropagationOrphan, metav1.FinalizerDeleteDependents: metav1.DeletePropagationForeground,
	} {
		name := strings.ToLower(finalizer)
		version := s.create(name, finalizer).GetResourceVersion()
		deleteAs := func(policy metav1.DeletionPropagation) error {
			return s.client.Delete(s.Context(), s.key(name), metav1.DeleteOptions{
				PropagationPolicy: &policy, Preconditions: &metav1.Preconditions{ResourceVersion: &version}})
		}
		s.gives("a version, and a policy that drops the last finalizer", deleteAs(metav1.DeletePropagationBackground), "409 Conflict of "+name)
		s.gives("the same with the finalizer's own policy", deleteAs(own), succeeds)
	}
	s.create("unconditional", metav1.FinalizerOrphanDependents)
	s.delete("unconditional", metav1.DeletePropagationBackground)
	s.reaches(nil)
}

func paging(s *server) {
	for _, name := range []string{"e", "a", "c", "d", "b"} {
		s.create(name)
	}
	page := func(opts metav1.ListOptions) (names []string, next string) {
		items, next, err := s.client.List(s.Context(), s.namespace, opts)
		s.ok(err)
		for _, item := range items {
			names = append(names, item.GetName())
		}
		return names, next
	}
	names, next := page(metav1.ListOptions{Limit: 2})
	pages := [][]string{names}
	s.create("cc")
	s.delete("d", "")
	for next != "" {
		names, next = page(metav1.ListOptions{Limit: 2, Continue: next})
		pages = append(pages, names)
	}
	equal(s, "pages of one snapshot", pages, [][]string{{"a", "b"}, {"c", "d"}, {"e"}})
	names, _ = page(metav1.ListOptions{})
	equal(s, "a new list", names, []string{"a", "b", "c", "cc", "e"})
	s.must(s.mergePatch("c", `{"metadata":{"labels":{"k":"v"}}}`))
	names, _ = page(metav1.ListOptions{LabelSelector: "k=v"})
	equal(s, "a list by label", names, []string{"c"})
	names, _ = page(metav1.ListOptions{FieldSelector: "metadata.name=b"})
	equal(s, "a list by field", names, []string{"b"})
	_, _, err := s.client.List(s.Context(), s.namespace, metav1.ListOptions{Limit: 2, Continue: "made-up"})
	s.gives("a token that was made up", err, "400 BadRequest")
}

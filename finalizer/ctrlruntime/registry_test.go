package ctrlruntime_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

type configMap = *corev1.ConfigMap

// relate makes new stores and a new Relation, as each SetupWithManager would.
func (m *fakeManager) relate() *finalizer.Relation[configMap, service] {
	return finalizer.Relate(ctrlruntime.Store(m, &corev1.ConfigMap{}), m.services(), byLabel[service]())
}

func (m *fakeManager) runParents(name string, opts ...finalizer.Option[configMap]) {
	fin := must(finalizer.New(name, ctrlruntime.Store(m, &corev1.ConfigMap{}), opts...))
	check(ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).For(&corev1.ConfigMap{}), fin, provisioning[configMap](&lines{})))
}

func (m *fakeManager) runChildren(name string, opts ...finalizer.Option[service]) {
	check(ctrlruntime.Complete(m.forServices(), must(finalizer.New(name, m.services(), opts...)), provisioning[service](&lines{})))
}

func (m *fakeManager) runSecrets(name string, opts ...finalizer.Option[*corev1.Secret]) {
	fin := must(finalizer.New(name, ctrlruntime.Store(m, &corev1.Secret{}), opts...))
	check(ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).For(&corev1.Secret{}), fin, provisioning[*corev1.Secret](&lines{})))
}

func TestControllersThatDisagreeFailTheStart(t *testing.T) {
	for want, wire := range map[string]func(*fakeManager){
		"whose finalizer example.com/child does not admit them": func(m *fakeManager) {
			m.runParents(ours, m.relate().WaitForChildren())
			m.runChildren("example.com/child")
		},
		"but the finalizer on ConfigMap is example.com/other": func(m *fakeManager) {
			m.runChildren(ours, m.relate().Admit())
			m.runParents("example.com/other")
		},
		"the hold " + usedBy + " is named like the finalizer of Secret": func(m *fakeManager) {
			m.runChildren(ours, holdSecrets(m, m.services()))
			m.runSecrets(usedBy)
		},
		"now or formerly": func(m *fakeManager) {
			m.runSecrets(ours, finalizer.WithFormerNames[*corev1.Secret](usedBy))
			m.runChildren(ours, holdSecrets(m, m.services()))
		},
		"example.com/other has it as a former name": func(m *fakeManager) {
			m.runChildren(ours)
			m.runChildren("example.com/other", finalizer.WithFormerNames[service](ours))
		},
		"it has WithScope": func(m *fakeManager) {
			m.runChildren(ours, finalizer.WithScope(isMine[service]))
			m.runChildren(ours)
		},
		"WithPause cannot be called with a *v1.PartialObjectMetadata": func(m *fakeManager) {
			children := ctrlruntime.Store(m, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}})
			m.runParents(ours, finalizer.Relate(ctrlruntime.Store(m, &corev1.ConfigMap{}), children, byLabel[*metav1.PartialObjectMetadata]()).WaitForChildren())
			m.runChildren(ours, m.relate().Admit(), finalizer.WithPause(isMine[service]))
		},
		"does not wait for it": func(m *fakeManager) {
			m.runParents(ours)
			m.runChildren(ours, m.relate().Admit())
		},
	} {
		m := newManager(interceptor.Funcs{})
		wire(m)
		ctx, cancel := context.WithTimeout(background, time.Minute)
		wantError(t, m.Start(ctx), want)
		cancel()
	}
}

func TestParentsAndChildrenMayRunApartOrBesideOtherFinalizers(t *testing.T) {
	parents, children, both := newManager(interceptor.Funcs{}), newManager(interceptor.Funcs{}), newManager(interceptor.Funcs{})
	parents.runParents(ours, parents.relate().WaitForChildren())
	children.runChildren(ours, children.relate().Admit())
	both.runChildren("example.com/other")
	both.runParents("example.com/other")
	both.runParents(ours, both.relate().WaitForChildren())
	both.runChildren(ours, both.relate().Admit())
	for m, controllers := range map[*fakeManager]int{parents: 1, children: 1, both: 4} {
		t.Cleanup(m.start())
		m.logs.await("Starting workers", controllers)
	}
}

func TestParentDoesNotDeleteAChildThatItsOwnControllerSaysIsPaused(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	link := byLabel[service]()
	link.Policy = finalizer.DeleteAll
	relate := func() *finalizer.Relation[configMap, service] {
		return finalizer.Relate(ctrlruntime.Store(m, &corev1.ConfigMap{}), m.services(), link)
	}
	m.runParents(ours, relate().WaitForChildren())
	m.runChildren(ours, relate().Admit(), finalizer.WithPause(func(obj service) bool { return obj.Labels["paused"] != "" }))
	parent := &corev1.ConfigMap{ObjectMeta: named("parent")}
	parent.Finalizers = []string{ours}
	check(m.server.Create(background, parent))
	m.create("paused", map[string]string{"parent": "parent", "paused": "true"})
	m.create("running", under("parent"))
	check(m.server.Delete(background, parent))
	t.Cleanup(m.start())

	m.awaitGone("running")
	m.events.await("is paused", 1)
	if child := m.get("paused"); child == nil || child.DeletionTimestamp != nil {
		t.Fatalf("the paused child is %+v", child)
	}
	m.edit("paused", func(obj service) { obj.Labels = under("parent") })
	m.awaitGone("paused")
}

// CUDA's calls for graphs, as far as XLA's command buffers need them.
#include <string.h>

#include "standin/cuda/front.h"

static int copy_task_new(task **out, const CUDA_MEMCPY3D *copy) {
  bool is_plain = copy->srcMemoryType == CU_MEMORYTYPE_DEVICE &&
                  copy->dstMemoryType == CU_MEMORYTYPE_DEVICE && copy->Height == 1 &&
                  copy->Depth == 1;
  if (!is_plain) {
    return not_imitated("a node that copies rows, or host memory,");
  }
  *out = task_copy(copy->dstDevice + copy->dstXInBytes, copy->srcDevice + copy->srcXInBytes,
                   copy->WidthInBytes);
  return OK;
}

static int fill_task_new(task **out, const CUDA_MEMSET_NODE_PARAMS *fill) {
  if (fill->height != 1) {
    return not_imitated("a node that fills rows");
  }
  *out = task_fill(fill->dst, fill->value, fill->elementSize, fill->width);
  return OK;
}

// The newer forms of a node's parameters start with the older ones, which `parameters` may be.
static int node_task_new(task **out, CUgraphNodeType type, const void *parameters) {
  CUDA_KERNEL_NODE_PARAMS kernel;
  CUDA_MEMSET_NODE_PARAMS fill;
  *out = NULL;
  switch (type) {
  case CU_GRAPH_NODE_TYPE_KERNEL:
    return kernel_task_new(out, memcpy(&kernel, parameters, sizeof kernel));
  case CU_GRAPH_NODE_TYPE_MEMCPY:
    return copy_task_new(out, parameters);
  case CU_GRAPH_NODE_TYPE_MEMSET:
    return fill_task_new(out, memcpy(&fill, parameters, sizeof fill));
  case CU_GRAPH_NODE_TYPE_EMPTY:
    return OK;
  default:
    return not_imitated("this type of node");
  }
}

static int add_node(CUgraphNode *out, CUgraph target, size_t dependencies, CUgraphNodeType type,
                    const void *parameters) {
  task *work;
  int status = node_task_new(&work, type, parameters);
  return status != OK ? status
                      : GIVE(out, graph_node,
                             graph_add_task((graph *)target, type, dependencies == 0, work));
}

static int add_child(CUgraphNode *out, CUgraph target, size_t dependencies, CUgraph child,
                     bool moved) {
  return GIVE(out, graph_node,
              graph_add_child((graph *)target, CU_GRAPH_NODE_TYPE_GRAPH, dependencies == 0,
                              (graph *)child, moved));
}

static int update_node(CUgraphExec target, CUgraphNode node, CUgraphNodeType type,
                       const void *parameters) {
  task *work;
  int status = node_task_new(&work, type, parameters);
  return status != OK ? status : graph_replace_task((graph *)target, (graph_node)node, work);
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags) {
  (void)flags;
  return DRIVER_CALL(CREATES, GIVE(phGraph, graph *, graph_new()));
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  return DRIVER_CALL(UNDOES, (graph_destroy((graph *)hGraph), OK));
}

static const void *parameters_of(const CUgraphNodeParams *node) {
  bool copies = node->type == CU_GRAPH_NODE_TYPE_MEMCPY;
  return copies ? (const void *)&node->memcpy.copyParams : node->reserved1;
}

static int add_any_node(CUgraphNode *out, CUgraph target, size_t dependencies,
                        const CUgraphNodeParams *node) {
  if (node->type == CU_GRAPH_NODE_TYPE_GRAPH) {
    return add_child(out, target, dependencies, node->graph.graph,
                     node->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
  }
  return add_node(out, target, dependencies, node->type, parameters_of(node));
}

CUresult cuGraphAddNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                        const CUgraphEdgeData *dependencyData, size_t numDependencies,
                        CUgraphNodeParams *nodeParams) {
  (void)dependencies, (void)dependencyData;
  return DRIVER_CALL(CREATES, add_any_node(phGraphNode, hGraph, numDependencies, nodeParams));
}

CUresult cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_KERNEL_NODE_PARAMS *nodeParams) {
  (void)dependencies;
  return DRIVER_CALL(CREATES, add_node(phGraphNode, hGraph, numDependencies,
                                       CU_GRAPH_NODE_TYPE_KERNEL, nodeParams));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_MEMCPY3D *copyParams, CUcontext ctx) {
  (void)dependencies, (void)ctx;
  return DRIVER_CALL(CREATES, add_node(phGraphNode, hGraph, numDependencies,
                                       CU_GRAPH_NODE_TYPE_MEMCPY, copyParams));
}

CUresult cuGraphAddMemsetNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx) {
  (void)dependencies, (void)ctx;
  return DRIVER_CALL(CREATES, add_node(phGraphNode, hGraph, numDependencies,
                                       CU_GRAPH_NODE_TYPE_MEMSET, memsetParams));
}

CUresult cuGraphAddEmptyNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                             const CUgraphNode *dependencies, size_t numDependencies) {
  (void)dependencies;
  return DRIVER_CALL(
      CREATES, add_node(phGraphNode, hGraph, numDependencies, CU_GRAPH_NODE_TYPE_EMPTY, NULL));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                  const CUgraphNode *dependencies, size_t numDependencies,
                                  CUgraph childGraph) {
  (void)dependencies;
  return DRIVER_CALL(CREATES, add_child(phGraphNode, hGraph, numDependencies, childGraph, false));
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes) {
  return DRIVER_CALL(PLAIN, graph_list_nodes((graph *)hGraph, false, nodes, numNodes));
}

CUresult cuGraphGetRootNodes(CUgraph hGraph, CUgraphNode *rootNodes, size_t *numRootNodes) {
  return DRIVER_CALL(PLAIN, graph_list_nodes((graph *)hGraph, true, rootNodes, numRootNodes));
}

CUresult cuGraphNodeGetType(CUgraphNode hNode, CUgraphNodeType *type) {
  return DRIVER_CALL(PLAIN, GIVE(type, CUgraphNodeType, graph_node_type((graph_node)hNode)));
}

// The size of a cluster must be the one that the kernel names, and the interpreter takes it there.
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode hNode, CUkernelNodeAttrID attr,
                                       const CUkernelNodeAttrValue *value) {
  (void)hNode, (void)value;
  return DRIVER_CALL(PLAIN, attr == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
                                ? OK
                                : not_imitated("this attribute of a kernel node"));
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
  (void)flags;
  return DRIVER_CALL(CREATES, GIVE(phGraphExec, graph *, graph_copy((graph *)hGraph)));
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  return DRIVER_CALL(UNDOES, (graph_destroy((graph *)hGraphExec), OK));
}

CUresult cuGraphExecNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                  CUgraphNodeParams *nodeParams) {
  return DRIVER_CALL(PLAIN,
                     update_node(hGraphExec, hNode, nodeParams->type, parameters_of(nodeParams)));
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams) {
  return DRIVER_CALL(PLAIN, update_node(hGraphExec, hNode, CU_GRAPH_NODE_TYPE_KERNEL, nodeParams));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_MEMCPY3D *copyParams, CUcontext ctx) {
  (void)ctx;
  return DRIVER_CALL(PLAIN, update_node(hGraphExec, hNode, CU_GRAPH_NODE_TYPE_MEMCPY, copyParams));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_MEMSET_NODE_PARAMS *memsetParams,
                                        CUcontext ctx) {
  (void)ctx;
  return DRIVER_CALL(PLAIN,
                     update_node(hGraphExec, hNode, CU_GRAPH_NODE_TYPE_MEMSET, memsetParams));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                            CUgraph childGraph) {
  return DRIVER_CALL(
      PLAIN, graph_replace_child((graph *)hGraphExec, (graph_node)hNode, (graph *)childGraph));
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, graph_launch((graph *)hGraphExec, hStream));
}

CUresult cuStreamBeginCaptureToGraph(CUstream hStream, CUgraph hGraph,
                                     const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                     CUstreamCaptureMode mode) {
  (void)dependencies, (void)dependencyData, (void)numDependencies;
  return DRIVER_CALL(ON_DEVICE,
                     graph_begin_capture((graph *)hGraph, hStream, (standin_capture_mode)mode));
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  return DRIVER_CALL(ON_DEVICE, graph_end_capture(phGraph, hStream));
}

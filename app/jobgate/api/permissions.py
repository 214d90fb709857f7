"""Who may call a route: the type of its `call`. A key needs any one of the scopes named."""

from typing import Annotated

from fastapi import Depends

from jobgate.api.dependencies import Access, Call

AnyKey = Annotated[Call, Depends(Access())]
CanProduce = Annotated[Call, Depends(Access("produce"))]
CanConsume = Annotated[Call, Depends(Access("consume"))]
CanRead = Annotated[Call, Depends(Access("observe", "operate"))]
CanReadJob = Annotated[Call, Depends(Access("produce", "observe", "operate"))]
CanReadWorkers = Annotated[Call, Depends(Access("consume", "observe", "operate"))]
CanReadWorkflow = Annotated[Call, Depends(Access("produce", "consume", "observe", "operate"))]
CanReadResults = Annotated[Call, Depends(Access("produce", "consume", "operate"))]
CanOperate = Annotated[Call, Depends(Access("operate"))]
CanCancel = Annotated[Call, Depends(Access("produce", "operate"))]
CanSignal = CanCancel
IsAdmin = Annotated[Call, Depends(Access("admin"))]
IsRoot = Annotated[Call, Depends(Access(only="root"))]
CanScrape = Annotated[Call, Depends(Access(only="metrics"))]
